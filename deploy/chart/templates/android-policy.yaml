# A device is a privileged pod. These hold even while the family is off, so that nothing waits to run when it is switched on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-devices
spec:
  {{- include "dormouse.specPolicy" "redroidinstances" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
    - name: images
      expression: {{ printf "dyn(%s)" (toJson .Values.android.images) | quote }}
  validations:
    - expression: variables.onlyPowerChanged || namespaceObject.metadata.?labels[?'dormouse.dev/android'].orValue('') == 'true'
      messageExpression: >-
        'devices are privileged, so an administrator must first allow them here: kubectl label namespace ' + request.namespace +
        ' dormouse.dev/android=true pod-security.kubernetes.io/enforce=privileged --overwrite'
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged ||
        variables.images.exists(i, i.endsWith('*') ? variables.spec.image.startsWith(i.substring(0, i.size() - 1)) : i == variables.spec.image)
      message: {{ printf "spec.image is not on the administrator's list (%s); use one of those, or ask for it to be added to the chart's android.images" (join ", " .Values.android.images) | quote }}
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || !variables.spec.?extraEnv.orValue([]).exists(e, e.?valueFrom.secretKeyRef.hasValue()) ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: you may not give pods Secrets that you cannot read; ask for the verb get on secrets in this namespace
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || variables.spec.?service.type.orValue('ClusterIP') == 'ClusterIP' ||
        authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
      message: you may not open a port to the outside; use the type ClusterIP, or ask for the verb create on services
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-devices" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-tasks
spec:
  {{- include "dormouse.specPolicy" "redroidtasks" | nindent 2 }}
  variables:
    {{- include "dormouse.specVariables" . | nindent 4 }}
    # The spec stands in for the pod's.
    - name: pod
      expression: variables.spec
    - name: containers
      expression: variables.spec.integrations
    - name: volumes
      expression: >-
        variables.spec.?volumes.orValue([]) +
        variables.spec.?instances.orValue([]).map(i, i.?volumes.orValue([]).filter(v, has(v.hostPath))).filter(l, l.size() > 0).map(l, l[0]) +
        variables.spec.?instances.orValue([]).map(i, i.?volumes.orValue([]).filter(v,
          has(v.secret) || v.?projected.sources.orValue([]).exists(s, has(s.secret)))).filter(l, l.size() > 0).map(l, l[0])
    - name: podAnnotations
      expression: dyn({})
    {{- include "dormouse.podVariables" . | nindent 4 }}
  validations:
    - expression: "!variables.reachesHost"
      message: a task's tools can have no access to the host (a host path, privilege, or added capabilities); remove it
      reason: Forbidden
    {{- include "dormouse.podValidations" "redroidtasks" | nindent 4 }}
    - expression: >-
        variables.onlyPowerChanged ||
        authorizer.group('dormouse.dev').resource('redroidinstances').subresource('connect').namespace(request.namespace).check('create').allowed()
      message: a task uses devices and their data; ask for the verb create on redroidinstances/connect in this namespace
      reason: Forbidden
    - expression: >-
        variables.onlyPowerChanged || !(variables.spec.?wakeInstance.orValue(false) || variables.spec.?suspendInstance.orValue(false)) ||
        authorizer.group('dormouse.dev').resource('redroidinstances').subresource('status').namespace(request.namespace).check('patch').allowed()
      message: you may not wake or suspend devices; ask for the verb patch on redroidinstances/status in this namespace
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-tasks" }}
---
# A device obeys the Jobs that carry its name, so making one takes the rights of a task's author.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-task-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {dormouse.dev/android: "true"}
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-a-controller
      expression: >-
        !(request.userInfo.username in ['system:serviceaccount:{{ .Release.Namespace }}:dormouse-controller', 'system:kube-controller-manager']) &&
        !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
    - name: names-a-device
      expression: >-
        [dyn(object.metadata), dyn(object.spec).?jobTemplate.metadata.orValue({})].exists(m, m.?labels[?'dormouse.dev/task-device'].hasValue())
  validations:
    - expression: authorizer.group('dormouse.dev').resource('redroidinstances').subresource('status').namespace(request.namespace).check('patch').allowed()
      message: a Job with this label can wake or stop a device; ask for the verb patch on redroidinstances/status in this namespace
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-task-jobs" }}
---
# A namespace that admits devices has Pod Security switched off. This puts its baseline back for everyone but Dormouse.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-android-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {dormouse.dev/android: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/ephemeralcontainers]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-dormouse
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-controller'
    # Anyone may label a pod or remove its finalizer, but not give it another image or another container.
    - name: spec-changed
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: pod
      expression: dyn(object.spec)
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([]) + variables.pod.?ephemeralContainers.orValue([])
    - name: volumes
      expression: variables.pod.?volumes.orValue([])
    - name: podAnnotations
      expression: dyn(object.metadata).?annotations.orValue({})
    {{- include "dormouse.podVariables" . | nindent 4 }}
  validations:
    - expression: >-
        !variables.reachesHost || authorizer.group('dormouse.dev').resource('redroidinstances').namespace(request.namespace).check('use-host').allowed()
      message: >-
        in a namespace for Android, only devices may have access to the host (a host path, port or namespace, privilege, or added capabilities);
        remove it, or use another namespace
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-android-pods" }}
