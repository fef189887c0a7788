# Install this chart once in each member, with the same values but for `member`.
# `stretchplane bootstrap` writes a values file for each.

# This cluster's name in the group. Required.
member: ""

# Every member, this one included, and where the others reach its Service. Empty for a group of one.
#   - {name: east, address: "east.example.com:9443"}
peers: []

# The only namespaces that the operator manages, besides its own. It then has no right to Secrets,
# pods or workloads anywhere else. Each must exist, and a client's must be among them. All, if empty.
watchNamespaces: []

# One replica is active. The others are standbys, which take over when its node is lost.
replicaCount: 2

image:
  # There is no public image. `make image` builds one under this name; push it to your registry.
  repository: localhost/stretchplane
  # The chart's appVersion, if empty.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How the other members reach this one. TLS must pass through unopened.
service:
  type: ClusterIP
  port: 9443
  nodePort: null
  annotations: {}
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # Adds a ServiceExport, for the Multi-Cluster Services API. Services of one name are merged across
  # clusters, so it exports one of its own: stretchplane-MEMBER.NAMESPACE.svc.clusterset.local.
  export: false

tls:
  # Holds ca.crt, tls.crt and tls.key. A change is picked up with no restart.
  secretName: stretchplane-tls
  certManager:
    # Has cert-manager write that Secret. The issuer must have the same CA in every member.
    #   {kind: ClusterIssuer, name: stretchplane}
    issuerRef: {}
    duration: 2160h
    renewBefore: 720h

raft:
  # Keep these alike in every member, and the timeout well above the longest round trip.
  heartbeatInterval: 100ms
  electionTimeout: 1s

log:
  # text or json
  format: text
  # A level, or levels by module such as "info,stretchplane::transport=debug".
  level: info

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  enabled: true

rbac:
  create: true
callerPolicy:
  # An admission policy that refuses a command under another's name. Without it, `history` shows
  # each name as claimed.
  enabled: true
serviceAccount:
  create: true
  name: stretchplane
  annotations: {}

podDisruptionBudget:
  # Lets a drain take one replica at a time.
  enabled: true

networkPolicy:
  # Limits who may connect to the operator. What it connects to is not limited.
  enabled: false
  # Who may reach the raft port, as NetworkPolicy peers. Anyone, if empty; mutual TLS still applies.
  raftFrom: []
  # Who may reach the metrics port. Any pod in this cluster, if empty.
  metricsFrom: []

monitoring:
  # A ServiceMonitor for the operator.
  enabled: false
  # Scrapes the brokers too.
  brokersEnabled: false
  # A PrometheusRule with the recording rules and the alerts.
  rulesEnabled: false
  # A ConfigMap with the dashboard, for Grafana's sidecar.
  dashboardEnabled: false
  # On all of these, for the selectors of Prometheus and Grafana.
  labels: {}
  interval: 30s
  # Where each alert's runbook_url points.
  runbookUrl: docs/runbooks.md
  # The label matchers in every rule, such as 'job="operators"'. Our ServiceMonitor's job, if empty.
  selector: ""

resources:
  requests: {cpu: 50m, memory: 64Mi}
  # No CPU limit: a throttled leader misses its heartbeats.
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

nodeSelector: {}
tolerations: []
affinity: {}
# If empty, replicas prefer different nodes and zones.
topologySpreadConstraints: []
priorityClassName: ""

# On every object of the chart.
commonLabels: {}
podLabels: {}
podAnnotations: {}
extraEnv: []
