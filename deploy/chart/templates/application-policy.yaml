# The controller makes the pods, so Kubernetes never asks what their author may do. This asks instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-applications
spec:
  {{- include "dormouse.specPolicy" "applications" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
    - name: template
      expression: >-
        variables.spec.?deploymentConfig.deployment.template.or(variables.spec.?cronJob.jobTemplate.spec.template).or(variables.spec.?job.template).orValue({})
    - name: pod
      expression: variables.template.?spec.orValue({})
    # The short form's spec stands in for its container.
    - name: containers
      expression: variables.pod.?containers.orValue([variables.spec]) + variables.pod.?initContainers.orValue([])
    - name: volumes
      expression: variables.pod.?volumes.orValue([])
    - name: podAnnotations
      expression: variables.template.?metadata.annotations.orValue({})
    {{- include "dormouse.podVariables" . | nindent 4 }}
  validations:
    {{- include "dormouse.podValidations" "applications" | nindent 4 }}
    - expression: >-
        variables.spec.?service.type.or(variables.spec.?deploymentConfig.service.type).orValue('ClusterIP') == 'ClusterIP' ||
        variables.onlyPowerChanged || authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
      message: you may not open a port to the outside; use the type ClusterIP, or ask for the verb create on services
      reason: Forbidden
    - expression: >-
        !has(variables.spec.workloadRef) ||
        authorizer.group('apps').resource(variables.spec.workloadRef.kind.lowerAscii() + 's')
        .namespace(request.namespace).name(variables.spec.workloadRef.name).check('update').allowed()
      messageExpression: "'you may not scale or expose ' + variables.spec.workloadRef.name + '; ask for the verb update on it'"
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-applications" }}
