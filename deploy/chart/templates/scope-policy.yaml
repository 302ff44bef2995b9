{{- /* An object that nothing would reconcile is refused, with the remedy. */}}
{{- $all := list }}{{ $off := dict }}
{{- range $family, $resources := include "dormouse.resources" . | fromYaml }}
{{- $all = concat $all $resources }}
{{- if not (get $.Values.families $family) }}{{ $_ := set $off $family $resources }}{{ end }}
{{- end }}
{{- if or $off .Values.watchNamespaces }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-scope
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: {{ toJson $all }}
        operations: [CREATE]
  validations:
    {{- range $family, $resources := $off }}
    - expression: {{ printf "!(request.resource.resource in %s)" (toJson $resources) | quote }}
      message: "the family {{ $family }} is switched off; an administrator can run: dormouse install --set families.{{ $family }}=true"
      reason: Forbidden
    {{- end }}
    {{- with .Values.watchNamespaces }}
    - expression: {{ printf "request.namespace in %s" (append . $.Release.Namespace | toJson) | quote }}
      message: Dormouse does not watch this namespace; use another, or ask for it to be added to the chart's watchNamespaces
      reason: Forbidden
    {{- end }}
---
{{ include "dormouse.enforce" "dormouse-scope" }}
{{- end }}
