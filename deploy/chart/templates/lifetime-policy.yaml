# The controller deletes a machine or a cluster when its ttl has passed. Whoever sets that must be allowed as much.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-lifetimes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [instances, devenvs]
        operations: [UPDATE]
  validations:
    - expression: >-
        !has(object.spec.ttl) || object.spec.ttl == oldObject.spec.?ttl.orValue('') ||
        authorizer.group('dormouse.dev').resource(request.resource.resource).namespace(request.namespace).name(request.name).check('delete').allowed()
      message: a ttl has this object deleted, so setting one needs the verb delete on it
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-lifetimes" }}
