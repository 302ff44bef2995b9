# The controller makes the pods, so Kubernetes never asks what their author may do. This asks instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-applications
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [applications]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-changed
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: spec
      expression: dyn(object.spec)
    # Whoever only suspends or sleeps an Application vouches for nothing in it.
    - name: onlyPowerChanged
      expression: >-
        oldObject != null && dyn(object.spec).all(k, k in ['suspend', 'sleep'] || (k in dyn(oldObject.spec) && dyn(oldObject.spec)[k] == variables.spec[k]))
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
    - name: account
      expression: >-
        variables.pod.?serviceAccountName.orValue('') != '' ? variables.pod.serviceAccountName : variables.pod.?serviceAccount.orValue('')
    - name: readsSecrets
      expression: >-
        variables.volumes.exists(v, has(v.secret) || v.?projected.sources.orValue([]).exists(s, has(s.secret))) ||
        variables.containers.exists(c,
          c.?env.orValue([]).exists(e, e.?valueFrom.secretKeyRef.hasValue()) || c.?envFrom.orValue([]).exists(e, has(e.secretRef)))
    - name: securityContexts
      expression: (variables.containers + [variables.pod]).map(c, c.?securityContext.orValue({}))
    # What the baseline Pod Security level forbids.
    - name: reachesHost
      expression: >-
        ['hostNetwork', 'hostPID', 'hostIPC'].exists(k, k in variables.pod && variables.pod[k]) ||
        variables.volumes.exists(v, has(v.hostPath)) ||
        variables.containers.exists(c,
          c.?ports.orValue([]).exists(p, p.?hostPort.orValue(0) != 0) ||
          [c.?livenessProbe, c.?readinessProbe, c.?startupProbe, c.?lifecycle.postStart, c.?lifecycle.preStop].exists(h,
            h.?httpGet.host.orValue('') != '' || h.?tcpSocket.host.orValue('') != '')) ||
        variables.securityContexts.exists(s,
          s.?privileged.orValue(false) || s.?windowsOptions.hostProcess.orValue(false) || s.?procMount.orValue('Default') != 'Default' ||
          s.?seccompProfile.type.orValue('') == 'Unconfined' || s.?appArmorProfile.type.orValue('') == 'Unconfined' ||
          s.?seLinuxOptions.user.hasValue() || s.?seLinuxOptions.role.hasValue() ||
          !(s.?seLinuxOptions.type.orValue('') in ['', 'container_t', 'container_init_t', 'container_kvm_t', 'container_engine_t']) ||
          s.?capabilities.add.orValue([]).exists(c, !(c in ['AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'MKNOD',
            'NET_BIND_SERVICE', 'SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT']))) ||
        variables.template.?metadata.annotations.orValue({}).exists(k,
          k.startsWith('container.apparmor.security.beta.kubernetes.io/') && variables.template.metadata.annotations[k] == 'unconfined')
  validations:
    - expression: >-
        variables.account in ['', 'default'] || variables.onlyPowerChanged ||
        authorizer.group('').resource('serviceaccounts').namespace(request.namespace).name(variables.account).check('impersonate').allowed()
      messageExpression: "'you may not run pods as the service account ' + variables.account + '; ask for the verb impersonate on it'"
      reason: Forbidden
    - expression: >-
        !variables.readsSecrets || variables.onlyPowerChanged ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      message: you may not give pods Secrets that you cannot read; ask for the verb get on secrets in this namespace
      reason: Forbidden
    - expression: >-
        !variables.reachesHost || variables.onlyPowerChanged ||
        authorizer.group('dormouse.dev').resource('applications').namespace(request.namespace).check('use-host').allowed()
      message: >-
        you may not give pods access to the host (a host path, port or namespace, privilege, or added capabilities);
        remove it, or ask for the verb use-host on applications
      reason: Forbidden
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
