{{- with .Values.tls.certManager }}
{{- if .issuerRef }}
{{- $_ := required "tls.certManager.issuerRef.name is missing: name the Issuer or ClusterIssuer" .issuerRef.name }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "stretchplane.metadata" $ | nindent 2 }}
spec:
  secretName: {{ $.Values.tls.secretName | quote }}
  {{- $name := printf "%s.stretchplane.internal" $.Values.member }}
  {{- if le (len $name) 64 }}
  # Vault's issuer refuses a request without one, and X.509 allows no longer one.
  commonName: {{ $name }}
  {{- end }}
  # Peers check this name, whatever address they dial.
  dnsNames:
    - {{ $name }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  duration: {{ .duration }}
  renewBefore: {{ .renewBefore }}
  issuerRef:
    {{- toYaml .issuerRef | nindent 4 }}
{{- end }}
{{- end }}
