{{- $account := printf "system:serviceaccount:%s:dormouse" .Release.Namespace -}}
# A WakeRoute says where the gateway dials and who may use a port, so a right within one namespace is not enough.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-routes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [wakeroutes, wakeroutes/status]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-dormouse
      expression: "!(request.userInfo.username in ['{{ $account }}-controller', '{{ $account }}-gateway'])"
  validations:
    - expression: authorizer.group('dormouse.dev').resource('wakeroutes').check('update').allowed()
      message: only Dormouse writes WakeRoutes; change the object that owns this one
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-routes" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [applications/status, sleepgroups/status, redroidinstances/status, redroidtasks/status, instances/status, disks/status, snapshots/status, networks/status, subnets/status, devenvs/status, environments/status, flowmodules/status]
        operations: [UPDATE]
  matchConditions:
    - name: not-dormouse
      expression: request.userInfo.username != '{{ $account }}-controller'
    # The policy dormouse-agents has those.
    - name: not-an-agent
      expression: "!({{ include "dormouse.isAgent" . }})"
    - name: not-the-module-itself
      expression: >-
        request.resource.resource != 'flowmodules' ||
        request.userInfo.username != 'system:serviceaccount:' + request.namespace + ':dormouse-flow-' + request.name
  variables:
    - name: open
      expression: "['woken', 'suspended', 'sleepRequest', 'resetRequest']"
    - name: after
      expression: dyn(object).?status.orValue({})
    - name: before
      expression: dyn(oldObject).?status.orValue({})
  validations:
    - expression: >-
        variables.after.all(k, k in variables.open || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k in variables.open || k in variables.after) ||
        authorizer.group('dormouse.dev').resource(request.resource.resource).check('manage-status').allowed()
      message: of status, only woken, suspended, sleepRequest and resetRequest may be changed
      reason: Forbidden
    - expression: >-
        variables.after.?resetRequest == variables.before.?resetRequest ||
        authorizer.group('dormouse.dev').resource(request.resource.resource).namespace(request.namespace).name(request.name).check('delete').allowed()
      message: a reset destroys data, so it needs the verb delete on the device
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-status" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-tunnels
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [tunnels]
        operations: [CREATE]
  variables:
    - name: resource
      expression: object.spec.target.kind.lowerAscii() + 's'
  validations:
    - expression: object.spec.user == request.userInfo.username
      message: spec.user must be your own user name
      reason: Forbidden
    - expression: object.spec.?groups.orValue([]).all(group, group in request.userInfo.groups)
      message: spec.groups must be your own groups
      reason: Forbidden
    - expression: >-
        authorizer.group('dormouse.dev').resource(variables.resource).subresource(object.spec.access)
        .namespace(request.namespace).name(object.spec.target.name).check('create').allowed()
      messageExpression: >-
        'you may not ' + (object.spec.access == 'connect' ? 'connect to ' : 'open the ' + object.spec.access + ' of ') + object.spec.target.name +
        '; ask for the verb create on ' + variables.resource + '/' + object.spec.access
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-tunnels" }}
