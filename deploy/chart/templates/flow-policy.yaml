{{- $secrets := "authorizer.group('').resource('secrets').namespace(request.namespace)" }}
{{- $accounts := "authorizer.group('').resource('serviceaccounts').namespace(request.namespace)" }}
# A module reads a flow's Secrets and acts as its account, so this asks whether its author could.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-flows
spec:
  {{- include "dormouse.specPolicy" "flows" | nindent 2 }}
  variables:
    - name: account
      expression: object.spec.?serviceAccountName.orValue('default')
    - name: ingresses
      expression: object.spec.?nodes.orValue([]).filter(n, n.?expose.ingress.hasValue()).map(n, n.expose.ingress)
  validations:
    - expression: variables.account == 'default' || {{ $accounts }}.name(variables.account).check('impersonate').allowed()
      messageExpression: "'you may not have a flow act as the service account ' + variables.account + '; ask for the verb impersonate on it'"
      reason: Forbidden
    - expression: >-
        object.spec.?secrets.orValue([]).size() == 0 && !variables.ingresses.exists(i, has(i.tlsSecretName)) || {{ $secrets }}.check('get').allowed()
      message: you may not give a flow Secrets that you cannot read; ask for the verb get on secrets in this namespace
      reason: Forbidden
    - expression: >-
        variables.ingresses.size() == 0 ||
        authorizer.group('networking.k8s.io').resource('ingresses').namespace(request.namespace).check('create').allowed()
      message: you may not open a node to the outside; remove expose.ingress, or ask for the verb create on ingresses
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-flows" }}
---
# Whoever chooses a module's image, store or collector gets all that the module has.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-flow-modules
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [flowmodules]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-changed
      expression: "dyn(object).?spec.orValue({}) != (oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({}))"
  validations:
    - expression: {{ $accounts }}.check('impersonate').allowed() && {{ $secrets }}.check('get').allowed()
      message: >-
        a module can read this namespace's Secrets and act as its service accounts, so only those who can may set one up;
        ask for the verbs get on secrets and impersonate on serviceaccounts
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-flow-modules" }}
---
# A flow's author has chosen what its _control ports can do. Any other port takes orders for the flow's account.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-flow-signals
spec:
  {{- include "dormouse.specPolicy" "flowsignals" | nindent 2 }}
  validations:
    - expression: object.spec.?port.orValue('') in ['', '_control'] || {{ $accounts }}.check('impersonate').allowed() && {{ $secrets }}.check('get').allowed()
      message: you may send only to the port _control; for any other, ask for the verbs get on secrets and impersonate on serviceaccounts
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-flow-signals" }}
