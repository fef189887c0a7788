{{- define "stretchplane.raftEndpoints" -}}
selector:
  {{- include "stretchplane.selectorLabels" . | nindent 2 }}
  # The active replica puts this label on its own pod.
  stretchplane.dev/active: "true"
# It must stay in reach while it stops, to hand over.
publishNotReadyAddresses: true
{{- end }}
{{- with .Values.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "stretchplane.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  {{- include "stretchplane.raftEndpoints" $ | nindent 2 }}
  ports:
    - name: raft
      port: {{ .port }}
      targetPort: raft
      {{- with .nodePort }}
      nodePort: {{ . }}
      {{- end }}
  {{- with .loadBalancerClass }}
  loadBalancerClass: {{ . | quote }}
  {{- end }}
  {{- with .loadBalancerSourceRanges }}
  loadBalancerSourceRanges:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .export }}
---
# Exports of one name are merged across clusters, so each member exports a name of its own.
apiVersion: v1
kind: Service
metadata:
  name: stretchplane-{{ $.Values.member }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "stretchplane.labels" $ | nindent 4 }}
spec:
  {{- include "stretchplane.raftEndpoints" $ | nindent 2 }}
  ports:
    - {name: raft, port: {{ .port }}, targetPort: raft}
---
{{- $served := $.Capabilities.APIVersions }}
{{- if and ($served.Has "net.gke.io/v1/ServiceExport") (not ($served.Has "multicluster.x-k8s.io/v1alpha1/ServiceExport")) }}
apiVersion: net.gke.io/v1
{{- else }}
apiVersion: multicluster.x-k8s.io/v1alpha1
{{- end }}
kind: ServiceExport
metadata:
  name: stretchplane-{{ $.Values.member }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "stretchplane.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
