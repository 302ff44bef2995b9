apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-devenvs
spec:
  {{- include "dormouse.specPolicy" "devenvs" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
    - name: bootstrap
      expression: variables.spec.?bootstrap.orValue([])
  validations:
    - expression: >-
        variables.onlyPowerChanged || variables.spec.?integrations.orValue({}).size() == 0 && !variables.bootstrap.exists(b, has(b.secretRef)) ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: you may not give a cluster Secrets that you cannot read; ask for the verb get on secrets in this namespace
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || !variables.bootstrap.exists(b, has(b.configMapRef)) ||
        authorizer.group('').resource('configmaps').namespace(request.namespace).check('get').allowed()
      message: you may not give a cluster ConfigMaps that you cannot read; ask for the verb get on configmaps in this namespace
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || variables.spec.?serviceType.orValue('ClusterIP') == 'ClusterIP' ||
        authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
      message: you may not open a port to the outside; use the type ClusterIP, or ask for the verb create on services
      reason: Forbidden
    - expression: >-
        variables.spec.provider != 'omni' ||
        authorizer.group('dormouse.dev').resource('devenvs').namespace(request.namespace).check('use-omni').allowed()
      message: the provider omni spends from the administrator's cloud account; ask for the verb use-omni on devenvs
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-devenvs" }}
