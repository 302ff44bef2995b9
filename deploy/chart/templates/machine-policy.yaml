apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-instances
spec:
  {{- include "dormouse.specPolicy" "instances" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
    - name: secrets
      expression: "['imagePullSecret', 'ignitionRef', 'userDataRef'].filter(k, k in variables.spec).map(k, variables.spec[k].name)"
  validations:
    - expression: >-
        variables.onlyPowerChanged ||
        variables.secrets.size() == 0 || authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: you may not give a machine Secrets that you cannot read; ask for the verb get on secrets in this namespace
      reason: Forbidden
    - expression: >-
        oldObject != null || !has(object.spec.snapshotRef) ||
        authorizer.group('dormouse.dev').resource('snapshots').subresource('clone').namespace(request.namespace).name(object.spec.snapshotRef.name).check('create').allowed()
      message: a clone has all of a snapshot's memory and disks; ask for the verb create on snapshots/clone
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-instances" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-snapshots
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [snapshots]
        operations: [CREATE]
  validations:
    - expression: >-
        authorizer.group('dormouse.dev').resource('instances').subresource('export').namespace(request.namespace).name(object.spec.instanceRef.name).check('create').allowed()
      message: a snapshot copies all of a machine's memory and disks; ask for the verb create on instances/export
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-snapshots" }}
---
# An agent speaks for one host: a pod's for its node, and the account fleet-NAME for NAME.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-agents
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [fleets, "*/status"]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: an-agent
      expression: {{ include "dormouse.isAgent" . | quote }}
  variables:
    - name: account
      expression: request.userInfo.username.split(':')[3]
    - name: own
      expression: >-
        variables.account.startsWith('fleet-') ? variables.account.substring(6) :
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('/')
    - name: isFleet
      expression: request.resource.resource == 'fleets'
    - name: part
      expression: "has(request.subResource) && request.subResource == 'status' ? 'status' : 'spec'"
    - name: open
      expression: >-
        !variables.isFleet ? ['host'] : variables.part == 'spec' ? ['providerID'] :
        ['heartbeat', 'addresses', 'port', 'certificate', 'nodeName', 'capacity', 'allocatable', 'runtime']
    - name: after
      expression: dyn(object)[?variables.part].orValue({})
    - name: before
      expression: "oldObject == null ? dyn({}) : dyn(oldObject)[?variables.part].orValue({})"
  validations:
    - expression: "variables.own == (variables.isFleet ? object.metadata.name : variables.before.?fleet.orValue(''))"
      messageExpression: "'this agent speaks only for the Fleet ' + variables.own"
      reason: Forbidden
    - expression: >-
        variables.after.all(k, k in variables.open || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k in variables.open || k in variables.after) &&
        (!variables.isFleet || variables.after.?nodeName.orValue(variables.own) == variables.own)
      message: an agent may change only what it reports of its own host
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-agents" }}
