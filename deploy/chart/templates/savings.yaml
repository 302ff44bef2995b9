{{- range $name := list "cpuHour" "memoryGiBHour" }}
{{- $price := get $.Values.savings.prices $name | toString }}
{{- if not (regexMatch "^[0-9]{1,9}([.][0-9]+)?(e-[0-9]{1,2})?$" $price) }}
{{- fail (printf "savings.prices.%s is %q; write a number with a point and no currency, such as 0.03" $name $price) }}
{{- end }}
{{- end }}
{{- if not (regexMatch "^[A-Z]{3}$" .Values.savings.prices.currency) }}
{{- fail "savings.prices.currency must be three capital letters, such as EUR" }}
{{- end }}
# May read what was saved, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-savings
rules:
  - apiGroups: [dormouse.dev]
    resources: [savingsrecords]
    verbs: [get, list]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-savings
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [savingsrecords]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-dormouse
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-controller'
  validations:
    - expression: >-
        oldObject == null ? authorizer.group('dormouse.dev').resource('savingsrecords').check('restore').allowed() : object.spec == oldObject.spec
      message: only Dormouse writes the record of savings; to bring one back from a backup takes the verb restore on savingsrecords
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-savings" }}
