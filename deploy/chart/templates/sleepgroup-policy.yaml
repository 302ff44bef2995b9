# The controller scales a group's workloads, and dormouse connect reaches their pods. Its author must be allowed as much.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-sleepgroups
spec:
  {{- include "dormouse.specPolicy" "sleepgroups" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
  validations:
    - expression: >-
        variables.onlyPowerChanged ||
        ['deployments', 'statefulsets'].all(r, authorizer.group('apps').resource(r).namespace(request.namespace).check('patch').allowed())
      message: you may not scale or expose the workloads of this namespace; ask for the verb patch on deployments and statefulsets
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || variables.spec.?cronJobs.orValue('') != 'Suspend' ||
        authorizer.group('batch').resource('cronjobs').namespace(request.namespace).check('patch').allowed()
      message: you may not suspend the CronJobs of this namespace; ask for the verb patch on cronjobs
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-sleepgroups" }}
