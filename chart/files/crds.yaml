apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stretchclusters.stretchplane.dev
spec:
  group: stretchplane.dev
  names:
    kind: StretchCluster
    plural: stretchclusters
    shortNames:
    - stretch
    singular: stretchcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.readyReplicas
      name: Brokers
      type: integer
    - jsonPath: .status.replicas
      name: Wanted
      type: integer
    - jsonPath: .status.currentVersion
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="BackedUp")].status
      name: Backed-Up
      type: string
    - jsonPath: .status.updatedReplicas
      name: Updated
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="FaultTolerant")].status
      name: Fault-Tolerant
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One stateful system that runs across several Kubernetes clusters.
        properties:
          metadata:
            properties:
              name:
                maxLength: 50
                type: string
            type: object
          spec:
            description: One stateful system, stretched across the members of the group.
            properties:
              backup:
                description: "For etcd and PostgreSQL: snapshots, and every change between them, in an object store."
                properties:
                  continuous:
                    description: Archive every change between snapshots. True if absent.
                    type: boolean
                  encryptionSecretName:
                    description: |-
                      Your Secret, in each member, whose key age.key holds age identities. The first encrypts, and
                      any decrypts.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  endpoint:
                    description: For a store that is not the cloud's own, such as http://minio.storage:9000.
                    maxLength: 512
                    type: string
                  proxy:
                    description: An HTTP proxy for the store alone, such as http://proxy:3128.
                    maxLength: 512
                    type: string
                  region:
                    description: The region of an S3 bucket. us-east-1 if absent.
                    maxLength: 64
                    pattern: ^[-A-Za-z0-9_]*$
                    type: string
                  resources:
                    description: >-
                      The agents' CPU, memory and ephemeral storage. If absent, they have the
                      brokers' limits.
                    properties:
                      limits:
                        additionalProperties:
                          maxLength: 32
                          minimum: 0.0
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        description: As in a container.
                        type: object
                      requests:
                        additionalProperties:
                          maxLength: 32
                          minimum: 0.0
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        description: As in a container.
                        type: object
                    type: object
                  retention:
                    description: How far back a restore can reach, such as 36h or 30d. 7d if absent.
                    maxLength: 32
                    type: string
                  schedule:
                    description: >-
                      When to take a snapshot, as in a CronJob. "0 */6 * * *" if absent. The first is
                      taken at once.
                    maxLength: 128
                    type: string
                  secretName:
                    description: Your Secret with the store's keys, in each member. It may also hold ca.crt.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  serviceAccountName:
                    description: Signs in by the cloud's workload identity for this account, instead of by keys.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  timeZone:
                    description: The zone of both schedules, such as Europe/Berlin. UTC if absent.
                    maxLength: 64
                    type: string
                  url:
                    description: s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
                    maxLength: 512
                    minLength: 1
                    type: string
                  verifySchedule:
                    description: >-
                      When to try a restore in a scratch folder. "0 3 * * *" if absent, and "" for
                      never.
                    maxLength: 128
                    type: string
                required:
                - url
                type: object
              clientMembers:
                description: Members with no pool that get the clients' Secrets too.
                items:
                  maxLength: 63
                  minLength: 1
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 64
                type: array
              clients:
                description: |-
                  For etcd and PostgreSQL: the applications, each with its own credentials and grants. In etcd it
                  turns authentication on.
                items:
                  description: One application, with credentials of its own.
                  properties:
                    admin:
                      description: "It may do anything: it has etcd's role root, or is a superuser of PostgreSQL."
                      type: boolean
                    grants:
                      description: The keys or the databases that it may use.
                      items:
                        properties:
                          access:
                            description: Read or ReadWrite, or for a database also Owner.
                            enum:
                            - Read
                            - ReadWrite
                            - Owner
                            type: string
                          database:
                            description: "For PostgreSQL: a database, which is made if it is missing."
                            maxLength: 40
                            minLength: 1
                            type: string
                          prefix:
                            description: "For etcd: every key that starts with this. End it with a slash, or /bill takes in /billing too."
                            maxLength: 256
                            minLength: 1
                            type: string
                        required:
                        - access
                        type: object
                        x-kubernetes-validations:
                        - message: a grant has either a prefix or a database
                          rule: has(self.prefix) != has(self.database)
                      maxItems: 32
                      type: array
                    name:
                      description: >-
                        It gets the Secret NAME-client-CLIENT, in each member that has a pool or is in
                        clientMembers.
                      maxLength: 32
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: root and client are reserved names
                        rule: self != 'root' && self != 'client'
                    namespace:
                      description: |-
                        Its Secret goes there instead. That namespace must consent, in each member, by the annotation
                        stretchplane.dev/secrets-from.
                      maxLength: 63
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                      type: string
                    password:
                      description: "For etcd: it signs in by a password, and its certificate has no name, as the JSON gateway needs."
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: each client needs a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              config:
                description: The engine's own settings. A setting that Stretchplane manages is refused.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deletionPolicy:
                description: >-
                  What becomes of the volumes when the StretchCluster is deleted. Retain if
                  absent.
                enum:
                - Retain
                - Delete
                type: string
              disruptionBudget:
                description: A PodDisruptionBudget in each member that follows the health of all brokers.
                properties:
                  enabled:
                    description: True if absent.
                    type: boolean
                type: object
              durability:
                description: "For PostgreSQL: what a commit waits for."
                properties:
                  minimumMembers:
                    description: |-
                      A commit waits until it is on disk in so many members. 2 if absent. With 1 it waits for two
                      while a standby is there, and no failover follows while none is.
                    format: uint32
                    maximum: 16.0
                    minimum: 1.0
                    type: integer
                type: object
              engine:
                description: The system to run. It cannot be changed.
                enum:
                - etcd
                - redpanda
                - postgres
                type: string
              externalService:
                description: "For etcd and PostgreSQL: the Service NAME-external, in each member with brokers."
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: annotations under stretchplane.dev/ are set by the operator
                      rule: self.all(key, !key.startsWith('stretchplane.dev/'))
                  loadBalancerClass:
                    description: As in a Service.
                    maxLength: 317
                    pattern: ^(([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                    type: string
                  loadBalancerSourceRanges:
                    description: As in a Service.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 64
                    type: array
                  nodePort:
                    description: Kubernetes picks one if absent.
                    format: uint16
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  type:
                    description: NodePort or LoadBalancer. The spec or the pool must say.
                    enum:
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
              image:
                description: The brokers' container image.
                maxLength: 512
                minLength: 1
                pattern: ^\S+$
                type: string
              maintenance:
                description: "For etcd: the maintenance of its database."
                properties:
                  defragment:
                    description: Gives free space back to the quota, one broker at a time. True if absent.
                    type: boolean
                type: object
              networking:
                description: How brokers in different members reach each other. It cannot be changed.
                properties:
                  mode:
                    description: |-
                      Flat (if absent): pod addresses are routed between members. Mesh: a service mesh joins
                      Services of one name. MCS: the multi-cluster Services API does.
                    enum:
                    - Flat
                    - Mesh
                    - MCS
                    type: string
                type: object
              paused:
                description: Start no step while true. Status and the repair of objects go on.
                type: boolean
              podTemplate:
                description: Additions to the brokers' pods. A change restarts the brokers, one at a time.
                properties:
                  affinity:
                    description: As in a pod.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the pods.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  containerSecurityContext:
                    description: Replaces the security context of the broker's container.
                    properties:
                      allowPrivilegeEscalation:
                        type: boolean
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      capabilities:
                        properties:
                          add:
                            items:
                              type: string
                            type: array
                          drop:
                            items:
                              type: string
                            type: array
                        type: object
                      privileged:
                        type: boolean
                      procMount:
                        type: string
                      readOnlyRootFilesystem:
                        type: boolean
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                  env:
                    description: Variables for the broker's container.
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          properties:
                            configMapKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              properties:
                                apiVersion:
                                  type: string
                                fieldPath:
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            fileKeyRef:
                              properties:
                                key:
                                  type: string
                                optional:
                                  type: boolean
                                path:
                                  type: string
                                volumeName:
                                  type: string
                              required:
                              - key
                              - path
                              - volumeName
                              type: object
                            resourceFieldRef:
                              properties:
                                containerName:
                                  type: string
                                divisor:
                                  x-kubernetes-int-or-string: true
                                resource:
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  imagePullPolicy:
                    description: Always, IfNotPresent or Never.
                    pattern: ^(Always|IfNotPresent|Never)$
                    type: string
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels for the pods.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: labels under stretchplane.dev/ are set by the operator
                      rule: self.all(key, !key.startsWith('stretchplane.dev/'))
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: As in a pod.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  priorityClassName:
                    description: As in a pod.
                    type: string
                  runtimeClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  securityContext:
                    description: Replaces the pod's security context, which otherwise meets the restricted level.
                    properties:
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        type: string
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        type: string
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        type: string
                      sysctls:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                  serviceAccountName:
                    description: As in a pod. The account's token is still not mounted.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  terminationGracePeriodSeconds:
                    description: How long a broker has to stop. The engine's own need if absent.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                  topologySpreadConstraints:
                    description: As in a pod.
                    items:
                      properties:
                        labelSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        matchLabelKeys:
                          items:
                            type: string
                          type: array
                        maxSkew:
                          format: int32
                          type: integer
                        minDomains:
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          type: string
                        nodeTaintsPolicy:
                          type: string
                        topologyKey:
                          type: string
                        whenUnsatisfiable:
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    type: array
                type: object
              pools:
                description: The brokers, by member. A member may have several pools, or none.
                items:
                  description: The brokers of one StatefulSet, in one member.
                  properties:
                    externalService:
                      description: >-
                        Overrides the fields that it sets in spec.externalService; annotations are
                        merged.
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the Service.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          - message: annotations under stretchplane.dev/ are set by the operator
                            rule: self.all(key, !key.startsWith('stretchplane.dev/'))
                        loadBalancerClass:
                          description: As in a Service.
                          maxLength: 317
                          pattern: ^(([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        loadBalancerSourceRanges:
                          description: As in a Service.
                          items:
                            maxLength: 64
                            type: string
                          maxItems: 64
                          type: array
                        nodePort:
                          description: Kubernetes picks one if absent.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        type:
                          description: NodePort or LoadBalancer. The spec or the pool must say.
                          enum:
                          - NodePort
                          - LoadBalancer
                          type: string
                      type: object
                    member:
                      description: The member that runs the pool. To move brokers, add a pool and remove this one.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    name:
                      description: Names the pool's StatefulSet, after the StretchCluster's own name and a dash.
                      maxLength: 50
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    podTemplate:
                      description: >-
                        Overrides the fields that it sets in spec.podTemplate; labels and annotations
                        are merged.
                      properties:
                        affinity:
                          description: As in a pod.
                          properties:
                            nodeAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      preference:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - preference
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  properties:
                                    nodeSelectorTerms:
                                      items:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      type: array
                                  required:
                                  - nodeSelectorTerms
                                  type: object
                              type: object
                            podAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                            podAntiAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                          type: object
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the pods.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                        containerSecurityContext:
                          description: Replaces the security context of the broker's container.
                          properties:
                            allowPrivilegeEscalation:
                              type: boolean
                            appArmorProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            capabilities:
                              properties:
                                add:
                                  items:
                                    type: string
                                  type: array
                                drop:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            privileged:
                              type: boolean
                            procMount:
                              type: string
                            readOnlyRootFilesystem:
                              type: boolean
                            runAsGroup:
                              format: int64
                              type: integer
                            runAsNonRoot:
                              type: boolean
                            runAsUser:
                              format: int64
                              type: integer
                            seLinuxOptions:
                              properties:
                                level:
                                  type: string
                                role:
                                  type: string
                                type:
                                  type: string
                                user:
                                  type: string
                              type: object
                            seccompProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            windowsOptions:
                              properties:
                                gmsaCredentialSpec:
                                  type: string
                                gmsaCredentialSpecName:
                                  type: string
                                hostProcess:
                                  type: boolean
                                runAsUserName:
                                  type: string
                              type: object
                          type: object
                        env:
                          description: Variables for the broker's container.
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                properties:
                                  configMapKeyRef:
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                  fieldRef:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldPath:
                                        type: string
                                    required:
                                    - fieldPath
                                    type: object
                                  fileKeyRef:
                                    properties:
                                      key:
                                        type: string
                                      optional:
                                        type: boolean
                                      path:
                                        type: string
                                      volumeName:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    - volumeName
                                    type: object
                                  resourceFieldRef:
                                    properties:
                                      containerName:
                                        type: string
                                      divisor:
                                        x-kubernetes-int-or-string: true
                                      resource:
                                        type: string
                                    required:
                                    - resource
                                    type: object
                                  secretKeyRef:
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                            required:
                            - name
                            type: object
                          type: array
                        imagePullPolicy:
                          description: Always, IfNotPresent or Never.
                          pattern: ^(Always|IfNotPresent|Never)$
                          type: string
                        imagePullSecrets:
                          description: As in a pod.
                          items:
                            properties:
                              name:
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        labels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels for the pods.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          - message: labels under stretchplane.dev/ are set by the operator
                            rule: self.all(key, !key.startsWith('stretchplane.dev/'))
                        nodeSelector:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: As in a pod.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: a key must be a name of up to 63 characters, with an optional DNS prefix and '/'
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                        priorityClassName:
                          description: As in a pod.
                          type: string
                        runtimeClassName:
                          description: As in a pod.
                          maxLength: 253
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                          type: string
                        securityContext:
                          description: Replaces the pod's security context, which otherwise meets the restricted level.
                          properties:
                            appArmorProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            fsGroup:
                              format: int64
                              type: integer
                            fsGroupChangePolicy:
                              type: string
                            runAsGroup:
                              format: int64
                              type: integer
                            runAsNonRoot:
                              type: boolean
                            runAsUser:
                              format: int64
                              type: integer
                            seLinuxChangePolicy:
                              type: string
                            seLinuxOptions:
                              properties:
                                level:
                                  type: string
                                role:
                                  type: string
                                type:
                                  type: string
                                user:
                                  type: string
                              type: object
                            seccompProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            supplementalGroups:
                              items:
                                format: int64
                                type: integer
                              type: array
                            supplementalGroupsPolicy:
                              type: string
                            sysctls:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            windowsOptions:
                              properties:
                                gmsaCredentialSpec:
                                  type: string
                                gmsaCredentialSpecName:
                                  type: string
                                hostProcess:
                                  type: boolean
                                runAsUserName:
                                  type: string
                              type: object
                          type: object
                        serviceAccountName:
                          description: As in a pod. The account's token is still not mounted.
                          maxLength: 253
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                          type: string
                        terminationGracePeriodSeconds:
                          description: How long a broker has to stop. The engine's own need if absent.
                          format: uint32
                          maximum: 86400.0
                          minimum: 1.0
                          type: integer
                        tolerations:
                          description: As in a pod.
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        topologySpreadConstraints:
                          description: As in a pod.
                          items:
                            properties:
                              labelSelector:
                                properties:
                                  matchExpressions:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        operator:
                                          type: string
                                        values:
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    type: object
                                type: object
                              matchLabelKeys:
                                items:
                                  type: string
                                type: array
                              maxSkew:
                                format: int32
                                type: integer
                              minDomains:
                                format: int32
                                type: integer
                              nodeAffinityPolicy:
                                type: string
                              nodeTaintsPolicy:
                                type: string
                              topologyKey:
                                type: string
                              whenUnsatisfiable:
                                type: string
                            required:
                            - maxSkew
                            - topologyKey
                            - whenUnsatisfiable
                            type: object
                          type: array
                      type: object
                    replicas:
                      description: The number of brokers.
                      format: uint32
                      maximum: 64.0
                      minimum: 0.0
                      type: integer
                    resources:
                      description: Replaces spec.resources.
                      properties:
                        limits:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: As in a container.
                          type: object
                        requests:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: As in a container.
                          type: object
                      type: object
                    storage:
                      description: Overrides the fields that it sets in spec.storage.
                      properties:
                        size:
                          description: 10Gi if absent. It can grow if the StorageClass allows that, and never shrinks.
                          maxLength: 32
                          minimum: 0.0
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: a volume's size must be above zero
                            rule: >-
                              self != 0 && !(self in ['0', '0Ki', '0Mi', '0Gi', '0Ti', '0k', '0M', '0G',
                              '0T'])
                        storageClassName:
                          description: >-
                            The member's default class if absent. It cannot be changed for a pool that
                            exists.
                          maxLength: 253
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                          type: string
                      type: object
                  required:
                  - member
                  - name
                  - replicas
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each pool needs a name of its own
                  rule: self.all(p, self.exists_one(q, q.name == p.name))
                - message: at least one pool needs a broker; to stop the engine, delete the StretchCluster
                  rule: self.exists(p, p.replicas > 0)
                - message: a StretchCluster may have 64 brokers at most
                  rule: self.map(p, p.replicas).sum() <= 64
              preferredLeaders:
                description: "For etcd and PostgreSQL: the members in which its leader or primary should be, the best first."
                items:
                  maxLength: 63
                  minLength: 1
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: name each member once
                  rule: self.all(a, self.exists_one(b, a == b))
              progressDeadlineSeconds:
                description: How long one step may take before the StretchCluster is Stalled. 600 if absent.
                format: uint32
                maximum: 2147483647.0
                minimum: 1.0
                type: integer
              resources:
                description: Each broker's CPU and memory.
                properties:
                  limits:
                    additionalProperties:
                      maxLength: 32
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: As in a container.
                    type: object
                  requests:
                    additionalProperties:
                      maxLength: 32
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: As in a container.
                    type: object
                type: object
              sharedClient:
                description: "For etcd and PostgreSQL: false retires the Secret NAME-client. True if absent."
                type: boolean
              source:
                description: "For etcd and PostgreSQL: what a new engine starts with. It is read only when an empty one would be founded."
                properties:
                  backup:
                    description: What some StretchCluster has written under its spec.backup.
                    properties:
                      encryptionSecretName:
                        description: |-
                          Your Secret, in each member, whose key age.key holds age identities. The first encrypts, and
                          any decrypts.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      endpoint:
                        description: For a store that is not the cloud's own, such as http://minio.storage:9000.
                        maxLength: 512
                        type: string
                      lineage:
                        description: >-
                          Whose backups to read, if several engines have written to the URL. `backup
                          list` shows them.
                        maxLength: 16
                        type: string
                      lsn:
                        description: PostgreSQL's LSN to go back to, such as 16/B374D848.
                        maxLength: 32
                        type: string
                      proxy:
                        description: An HTTP proxy for the store alone, such as http://proxy:3128.
                        maxLength: 512
                        type: string
                      region:
                        description: The region of an S3 bucket. us-east-1 if absent.
                        maxLength: 64
                        pattern: ^[-A-Za-z0-9_]*$
                        type: string
                      revision:
                        description: >-
                          etcd's revision to go back to. With none of revision, lsn and time, it is the
                          latest.
                        format: int64
                        minimum: 1.0
                        type: integer
                      secretName:
                        description: Your Secret with the store's keys, in each member. It may also hold ca.crt.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      serviceAccountName:
                        description: Signs in by the cloud's workload identity for this account, instead of by keys.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      time:
                        description: >-
                          The moment to go back to, in RFC 3339 with a zone, such as
                          2027-01-05T09:30:00+01:00.
                        maxLength: 64
                        type: string
                      url:
                        description: s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
                        maxLength: 512
                        minLength: 1
                        type: string
                    required:
                    - url
                    type: object
                  ignoreLineages:
                    description: >-
                      Backups of this name, in the store of spec.backup, that a new engine may go
                      without.
                    items:
                      maxLength: 32
                      type: string
                    maxItems: 64
                    type: array
                  server:
                    description: >-
                      A running PostgreSQL, which is copied and then followed until `stretchplane
                      promote`.
                    properties:
                      secretName:
                        description: >-
                          A Secret in each member with brokers. Its key `uri` signs in, and `ca.crt` may
                          have the server's CA.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - secretName
                    type: object
                  snapshot:
                    description: One file from `etcdctl snapshot save`, k3s or kubeadm.
                    properties:
                      encryptionSecretName:
                        description: |-
                          Your Secret, in each member, whose key age.key holds age identities. The first encrypts, and
                          any decrypts.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      endpoint:
                        description: For a store that is not the cloud's own, such as http://minio.storage:9000.
                        maxLength: 512
                        type: string
                      proxy:
                        description: An HTTP proxy for the store alone, such as http://proxy:3128.
                        maxLength: 512
                        type: string
                      region:
                        description: The region of an S3 bucket. us-east-1 if absent.
                        maxLength: 64
                        pattern: ^[-A-Za-z0-9_]*$
                        type: string
                      secretName:
                        description: Your Secret with the store's keys, in each member. It may also hold ca.crt.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      serviceAccountName:
                        description: Signs in by the cloud's workload identity for this account, instead of by keys.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      url:
                        description: s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
                        maxLength: 512
                        minLength: 1
                        type: string
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of backup, snapshot and server, or ignoreLineages alone
                  rule: "[has(self.backup), has(self.snapshot), has(self.server)].exists_one(it, it) || (!has(self.backup) && !has(self.snapshot) && !has(self.server) && size(self.?ignoreLineages.orValue([])) > 0)"
              storage:
                description: Each broker's volume.
                properties:
                  size:
                    description: 10Gi if absent. It can grow if the StorageClass allows that, and never shrinks.
                    maxLength: 32
                    minimum: 0.0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: a volume's size must be above zero
                      rule: >-
                        self != 0 && !(self in ['0', '0Ki', '0Mi', '0Gi', '0Ti', '0k', '0M', '0G',
                        '0T'])
                  storageClassName:
                    description: >-
                      The member's default class if absent. It cannot be changed for a pool that
                      exists.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                type: object
              tls:
                description: TLS between brokers and to clients.
                properties:
                  authoritySecretName:
                    description: |-
                      For etcd and PostgreSQL: your Secret with a CA's tls.crt and tls.key, which then issues what clients and
                      brokers show each other. It must issue nothing else.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  enabled:
                    description: True if absent. It cannot be changed.
                    type: boolean
                  extraNames:
                    description: More DNS names or IP addresses for the certificate that clients see.
                    items:
                      maxLength: 253
                      pattern: >-
                        ^((\*\.)?[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]+)$
                      type: string
                    maxItems: 32
                    type: array
                type: object
              uncheckedConfig:
                description: >-
                  Keys of config to pass on even if Stretchplane does not know them or their
                  values.
                items:
                  maxLength: 128
                  type: string
                maxItems: 64
                type: array
            required:
            - engine
            - image
            - pools
            type: object
            x-kubernetes-validations:
            - message: engine cannot be changed; make a new StretchCluster and move the data
              rule: self.engine == oldSelf.engine
            - message: networking.mode cannot be changed; make a new StretchCluster and move the data
              rule: "(has(self.networking) && has(self.networking.mode) ? self.networking.mode : 'Flat') == (has(oldSelf.networking) && has(oldSelf.networking.mode) ? oldSelf.networking.mode : 'Flat')"
            - message: tls.enabled cannot be changed; make a new StretchCluster and move the data
              rule: self.?tls.?enabled.orValue(true) == oldSelf.?tls.?enabled.orValue(true)
            - message: >-
                backup is for etcd and PostgreSQL only; Redpanda has its own Tiered Storage,
                set in spec.config
              rule: self.engine != "redpanda" || !has(self.backup)
            - message: >-
                source is for etcd and PostgreSQL only; Redpanda has its own Tiered Storage,
                set in spec.config
              rule: self.engine != "redpanda" || !has(self.source)
            - message: clients and sharedClient need TLS, as a client is known by its certificate
              rule: >-
                self.?tls.?enabled.orValue(true) || (size(self.?clients.orValue([])) == 0 &&
                self.?sharedClient.orValue(true))
          status:
            default:
              observedGeneration: -1
            description: >-
              What the group knows of the whole StretchCluster. A value that is not known is
              absent.
            nullable: true
            properties:
              alarms:
                description: What the engine has raised, such as NOSPACE.
                items:
                  type: string
                type: array
              backup:
                description: What the store of spec.backup was last seen to hold.
                nullable: true
                properties:
                  lastSnapshotTime:
                    description: When the newest snapshot was taken.
                    nullable: true
                    type: string
                  lastVerifiedTime:
                    description: When a verification last passed.
                    nullable: true
                    type: string
                  recoverableFrom:
                    description: The earliest moment that can be restored.
                    nullable: true
                    type: string
                type: object
              brokerCount:
                description: >-
                  Brokers in the engine's own membership, which differs from the pods during a
                  change.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              brokers:
                description: Every broker, in every member.
                items:
                  properties:
                    id:
                      description: The engine's id for it.
                      nullable: true
                      type: string
                    isHealthy:
                      description: >-
                        Whether it answers, has a leader and is caught up. Absent while its member is
                        unseen.
                      nullable: true
                      type: boolean
                    isLeader:
                      description: Whether it leads the engine, or is its primary.
                      nullable: true
                      type: boolean
                    isLearner:
                      description: Whether it copies the data without voting yet.
                      nullable: true
                      type: boolean
                    isSynchronous:
                      description: "Of a standby: whether its acknowledgement counts for a commit."
                      nullable: true
                      type: boolean
                    lagBytes:
                      description: |-
                        Of a standby: how much of the primary's log it has yet to replay, rounded down to a power of
                        two. Less than 16 MiB is 0.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    member:
                      description: The member that runs it.
                      type: string
                    name:
                      description: The name of its pod.
                      type: string
                    version:
                      description: The version that it reports.
                      nullable: true
                      type: string
                  required:
                  - member
                  - name
                  type: object
                nullable: true
                type: array
              clusterId:
                description: The engine's id for the cluster.
                nullable: true
                type: string
              conditions:
                description: |-
                  Ready, Available, Progressing, Degraded, Stalled, SpecSynced and FaultTolerant; and with
                  spec.backup, BackedUp.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              currentReplicas:
                description: Brokers' pods that are known to exist.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              currentRevision:
                description: The last revision of the pods that was rolled out in full.
                nullable: true
                type: string
              currentVersion:
                description: The lowest version among the brokers that answer.
                nullable: true
                type: string
              database:
                description: The fullest database among the brokers that answer.
                nullable: true
                properties:
                  quotaBytes:
                    description: The size at which writes are refused. Absent if there is no limit.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  sizeBytes:
                    description: >-
                      The size of its file, rounded up by 2% or a MiB, so that status is seldom
                      written.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - sizeBytes
                type: object
              leaderId:
                description: The engine's id for its leading broker.
                nullable: true
                type: string
              members:
                description: Every member of the group, and any other that a pool names.
                items:
                  properties:
                    brokers:
                      description: Brokers wanted there.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      description: The member's name.
                      type: string
                    reachable:
                      description: Whether the operators' leader hears from it.
                      type: boolean
                    readyBrokers:
                      description: Brokers that are known to be ready there.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    specDrift:
                      description: Whether its authored copy differs from the accepted spec.
                      type: boolean
                  required:
                  - brokers
                  - name
                  - reachable
                  - readyBrokers
                  - specDrift
                  type: object
                nullable: true
                type: array
              observedGeneration:
                default: -1
                description: >-
                  The generation of this copy that the status speaks of; -1 until the group has
                  seen one.
                format: int64
                nullable: true
                type: integer
              readyReplicas:
                description: Brokers' pods that are known to be ready.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              replicas:
                description: Brokers wanted.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              updateRevision:
                description: The revision of the pods that the accepted spec asks for.
                nullable: true
                type: string
              updatedReplicas:
                description: Brokers' pods that are known to be on the newest revision.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: StretchCluster
        type: object
        x-kubernetes-validations:
        - message: "the name becomes a Service's: start it with a letter, and use only lower-case letters, digits and '-'"
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
        - message: "the name and a pool's name make a StatefulSet's name: together they may have 51 characters"
          rule: self.spec.pools.all(p, size(self.metadata.name) + size(p.name) <= 51)
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.stretchplane.dev
spec:
  group: stretchplane.dev
  names:
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .spec.replicas
      name: Wanted
      type: integer
    - jsonPath: .spec.step.summary
      name: Step
      type: string
    - jsonPath: .status.problem.reason
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The brokers of one pool of a StretchCluster. The operator writes it; edit the
          StretchCluster instead.
        properties:
          spec:
            description: Written by the operator from the group's decisions. Edits are undone.
            properties:
              archive:
                description: The backups that an agent beside this pool is to take.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              brokers:
                description: The pool's brokers, with any that is about to get a pod.
                items:
                  properties:
                    awaitsVolume:
                      description: >-
                        If its claim is missing, no empty one is made, as that would be in the way of a
                        restore.
                      type: boolean
                    incarnation:
                      description: >-
                        Names its data directory. Each new identity gets a new one, so that older data
                        stays.
                      type: string
                    isStandby:
                      description: Likewise, for the Service of the standbys.
                      type: boolean
                    name:
                      description: The name of its pod.
                      type: string
                    permit:
                      description: Lets it start with an empty data directory.
                      enum:
                      - Found
                      - Join
                      - null
                      nullable: true
                      type: string
                    serving:
                      description: Whether clients may be sent to it while its pod is ready.
                      type: boolean
                  required:
                  - incarnation
                  - name
                  - serving
                  type: object
                type: array
              cluster:
                description: The StretchCluster's name.
                type: string
              extraNames:
                description: More names for the certificate that clients see.
                items:
                  type: string
                type: array
              heirs:
                description: >-
                  Brokers that a rollout is done with. The step first lets one of them lead the
                  engine.
                items:
                  type: string
                type: array
              jobs:
                description: What agents are to do for a command, by the broker beside which each runs.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              member:
                description: The member that runs the pool.
                type: string
              peers:
                description: The name of every broker that the engine counts as a member, in all pools.
                items:
                  type: string
                type: array
              pool:
                description: The pool's name in the StretchCluster.
                type: string
              replicas:
                description: The number of pods.
                format: uint32
                minimum: 0.0
                type: integer
              rotation:
                description: |-
                  Stands for the stage that a rotation of the CAs is at. No step is done until the engine's
                  Secret has reached it too.
                nullable: true
                type: string
              seed:
                description: >-
                  The data directory that an agent is to make on one broker's volume, for a
                  restore.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              shape:
                description: >-
                  What is fixed for the life of an engine, because its brokers' addresses depend
                  on it.
                properties:
                  engine:
                    enum:
                    - etcd
                    - redpanda
                    - postgres
                    type: string
                  networking:
                    enum:
                    - Flat
                    - Mesh
                    - MCS
                    type: string
                  tls:
                    type: boolean
                required:
                - engine
                - networking
                - tls
                type: object
              step:
                description: The step that this pool is to do.
                nullable: true
                properties:
                  action:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  id:
                    description: No two steps have the same id.
                    type: string
                  summary:
                    description: The step in words.
                    type: string
                required:
                - action
                - id
                - summary
                type: object
              storage:
                properties:
                  size:
                    description: 10Gi if absent. It can grow if the StorageClass allows that, and never shrinks.
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: >-
                      The member's default class if absent. It cannot be changed for a pool that
                      exists.
                    maxLength: 253
                    nullable: true
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                    type: string
                type: object
              template:
                description: The digest of the template from which new pods are made.
                type: string
              templates:
                description: That template, and any older one that a pod still runs, by digest.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - brokers
            - cluster
            - extraNames
            - member
            - peers
            - pool
            - replicas
            - shape
            - storage
            - template
            - templates
            type: object
          status:
            description: What the member has made of the spec.
            nullable: true
            properties:
              agentProblem:
                description: Why an agent's pod cannot be made. That holds up no step.
                nullable: true
                type: string
              growingVolumes:
                description: Claims whose capacity is still below the size that is asked for.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              observedGeneration:
                description: >-
                  The generation that the member has acted on. It does nothing more for an older
                  one.
                format: int64
                nullable: true
                type: integer
              problem:
                description: What only a person can mend.
                nullable: true
                properties:
                  message:
                    description: The cause and the remedy.
                    type: string
                  reason:
                    description: As in the condition Stalled.
                    type: string
                required:
                - message
                - reason
                type: object
              readyReplicas:
                description: Pods that are ready.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              step:
                description: How far the step has got.
                nullable: true
                properties:
                  id:
                    description: The id of the step.
                    type: string
                  outcome:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - id
                - outcome
                type: object
            type: object
        required:
        - spec
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorrequests.stretchplane.dev
spec:
  group: stretchplane.dev
  names:
    kind: OperatorRequest
    plural: operatorrequests
    singular: operatorrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.command
      name: Command
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A command for the operator in this namespace. The stretchplane command makes
          one, waits for the answer, and deletes it.
        properties:
          spec:
            properties:
              arguments:
                description: The command's arguments.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              caller:
                description: >-
                  The user who asks, for the history. The chart's admission policy refuses any
                  other name.
                nullable: true
                type: string
              command:
                description: What to do, such as TransferLeader.
                type: string
            required:
            - command
            type: object
          status:
            nullable: true
            properties:
              message:
                description: What was done, or why not.
                type: string
              phase:
                enum:
                - Running
                - Succeeded
                - Failed
                type: string
              result:
                description: What the command found, if it looks for something.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - message
            - phase
            type: object
        required:
        - spec
        title: OperatorRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorqueries.stretchplane.dev
spec:
  group: stretchplane.dev
  names:
    kind: OperatorQuery
    plural: operatorqueries
    singular: operatorquery
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.command
      name: Command
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Like an OperatorRequest, but only for a command that changes nothing.
        properties:
          spec:
            properties:
              arguments:
                additionalProperties:
                  maxLength: 262144
                  type: string
                description: The command's arguments.
                maxProperties: 4
                nullable: true
                type: object
              command:
                description: What to look for, such as History.
                maxLength: 63
                type: string
            required:
            - command
            type: object
          status:
            nullable: true
            properties:
              message:
                description: What was done, or why not.
                type: string
              phase:
                enum:
                - Running
                - Succeeded
                - Failed
                type: string
              result:
                description: What the command found, if it looks for something.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - message
            - phase
            type: object
        required:
        - spec
        title: OperatorQuery
        type: object
    served: true
    storage: true
    subresources:
      status: {}
