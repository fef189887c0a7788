{{- /* What the controllers need in each namespace that they manage. */}}
{{- define "stretchplane.workloadRules" }}
  - apiGroups: [stretchplane.dev]
    resources: [stretchclusters, nodepools]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [stretchplane.dev]
    resources: [stretchclusters/status, nodepools/status]
    verbs: [update, patch]
  # To name a NodePool as the owner of its workloads.
  - apiGroups: [stretchplane.dev]
    resources: [nodepools/finalizers]
    verbs: [update]
  # What we render.
  - apiGroups: [""]
    resources: [services, endpoints, secrets, configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [multicluster.x-k8s.io, net.gke.io]
    resources: [serviceexports]
    verbs: [get, list, watch, create, update, delete]
  # Restarting brokers, and growing or deleting their volumes.
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, patch, delete]
  # The pods that take backups and restore them, and the volume that a restore begins on.
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [create]
  # Only in dry runs, to learn that a spec's pods would be refused.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
{{- end }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.serviceAccount.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
# What a replica needs in its own namespace to be a member of the group.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "stretchplane.metadata" . | nindent 2 }}
rules:
  # The raft log.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  # Which replica is active, and the label that says so.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  # Commands such as `stretchplane status`.
  - apiGroups: [stretchplane.dev]
    resources: [operatorrequests, operatorqueries]
    verbs: [list, watch, delete]
  - apiGroups: [stretchplane.dev]
    resources: [operatorrequests/status, operatorqueries/status]
    verbs: [patch]
  # Only in a dry run, to learn whether a request under a false name would be refused.
  - apiGroups: [stretchplane.dev]
    resources: [operatorrequests]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "stretchplane.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stretchplane}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.serviceAccount.name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
# What a replica needs in the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stretchplane
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
rules:
  # What each namespace consents to, and which nodes are being drained.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # Whether a StretchCluster is being deleted only because its CRD is.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # To tell one outside watchNamespaces that it is left alone, and to take our finalizer off it.
  - apiGroups: [stretchplane.dev]
    resources: [stretchclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [stretchplane.dev]
    resources: [stretchclusters/status]
    verbs: [update, patch]
  {{- if not .Values.watchNamespaces }}
  {{- include "stretchplane.workloadRules" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stretchplane
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stretchplane}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.serviceAccount.name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
{{- if .Values.watchNamespaces }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stretchplane-workloads
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
rules:
  {{- include "stretchplane.workloadRules" . }}
{{- range append .Values.watchNamespaces .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stretchplane-workloads
  namespace: {{ . | quote }}
  labels:
    {{- include "stretchplane.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stretchplane-workloads}
subjects:
  - kind: ServiceAccount
    name: {{ $.Values.serviceAccount.name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
{{- end }}
# For people and pipelines that only look: `status`, `plan`, `history` and `backup list`. The chart
# binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stretchplane-view
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
rules:
  - apiGroups: [stretchplane.dev]
    resources: [stretchclusters, nodepools]
    verbs: [get, list, watch]
  # The operator refuses any command in one of these that changes something.
  - apiGroups: [stretchplane.dev]
    resources: [operatorqueries]
    verbs: [create, get, delete]
  # To say at once that no operator is there to answer.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [stretchplane]
    verbs: [get]
{{- end }}
