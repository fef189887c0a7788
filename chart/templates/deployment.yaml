{{- include "stretchplane.validate" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stretchplane.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    type: RollingUpdate
    # A new standby is ready before any replica stops, so an upgrade is only a handover.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "stretchplane.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "stretchplane.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | quote }}
      # The variables of a Service called stretchplane would look like our own STRETCHPLANE_*.
      enableServiceLinks: false
      containers:
        - name: stretchplane
          image: {{ include "stretchplane.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --member={{ .Values.member }}
            {{- range .Values.peers }}
            - {{ printf "--peer=%s=%s" .name .address | quote }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            - --tls-dir=/etc/stretchplane/tls
            - --heartbeat-interval={{ .Values.raft.heartbeatInterval }}
            - --election-timeout={{ .Values.raft.electionTimeout }}
            - --log-format={{ .Values.log.format }}
            - {{ printf "--log-level=%s" .Values.log.level | quote }}
          env:
            - name: STRETCHPLANE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: STRETCHPLANE_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: STRETCHPLANE_REPLICA_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: STRETCHPLANE_AGENT_IMAGE
              value: {{ include "stretchplane.image" . | quote }}
            - name: STRETCHPLANE_AGENT_PULL_POLICY
              value: {{ .Values.image.pullPolicy }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: raft, containerPort: 9443}
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # A wrong flag or certificate then shows in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            # The whole volume, since a subPath would never see a renewed certificate.
            - {name: tls, mountPath: /etc/stretchplane/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ .Values.tls.secretName | quote }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stretchplane.selectorLabels" $ | nindent 14 }}
          # Counting the pods that an upgrade is about to remove would put the new ones together.
          matchLabelKeys: [pod-template-hash]
        {{- end }}
        {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
