{{- /* `dig` keeps the default under `helm upgrade --reuse-values` from a chart without this value. */}}
{{- if dig "callerPolicy" "enabled" true .Values.AsMap }}
# Makes the name in a command its sender's own, so that `stretchplane history` can be believed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: stretchplane-callers
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [stretchplane.dev]
        apiVersions: ["*"]
        resources: [operatorrequests]
        operations: [CREATE, UPDATE]
  validations:
    - expression: oldObject != null || (has(object.spec.caller) && object.spec.caller == request.userInfo.username)
      message: spec.caller must be your own user name
      reason: Forbidden
    - expression: oldObject == null || object.spec == oldObject.spec
      message: a request cannot be changed; send another
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: stretchplane-callers
  labels:
    {{- include "stretchplane.labels" . | nindent 4 }}
spec:
  policyName: stretchplane-callers
  validationActions: [Deny]
{{- end }}
