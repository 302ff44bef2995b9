{{/* What the policies of every kind that makes pods share. */}}

{{/* Takes the kind's resource. Such a policy looks only at a new or changed spec. */}}
{{- define "dormouse.specPolicy" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - apiGroups: [dormouse.dev]
      apiVersions: ["*"]
      resources: [{{ . }}]
      operations: [CREATE, UPDATE]
matchConditions:
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
{{- end }}

{{- define "dormouse.specVariables" -}}
- name: spec
  expression: dyn(object.spec)
# Whoever only suspends or sleeps something vouches for nothing in it.
- name: onlyPowerChanged
  expression: >-
    oldObject != null && dyn(object.spec).all(k, k in ['suspend', 'sleep'] || (k in dyn(oldObject.spec) && dyn(oldObject.spec)[k] == variables.spec[k])) &&
    dyn(oldObject.spec).all(k, k in ['suspend', 'sleep'] || k in variables.spec)
{{- end }}

{{/* Needs the variables pod, containers, volumes and podAnnotations. */}}
{{- define "dormouse.podVariables" -}}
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
    variables.pod.?securityContext.sysctls.orValue([]).exists(s, !(s.name in ['kernel.shm_rmid_forced', 'net.ipv4.ip_local_port_range',
      'net.ipv4.ip_local_reserved_ports', 'net.ipv4.ip_unprivileged_port_start', 'net.ipv4.ping_group_range', 'net.ipv4.tcp_syncookies',
      'net.ipv4.tcp_keepalive_time', 'net.ipv4.tcp_keepalive_intvl', 'net.ipv4.tcp_keepalive_probes', 'net.ipv4.tcp_fin_timeout',
      'net.ipv4.tcp_rmem', 'net.ipv4.tcp_wmem'])) ||
    variables.podAnnotations.exists(k,
      k.startsWith('container.apparmor.security.beta.kubernetes.io/') && variables.podAnnotations[k] == 'unconfined')
{{- end }}

{{/* Takes the kind's resource, and needs both sets of variables. */}}
{{- define "dormouse.podValidations" -}}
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
    authorizer.group('dormouse.dev').resource(request.resource.resource).namespace(request.namespace).check('use-host').allowed()
  message: >-
    you may not give pods access to the host (a host path, port or namespace, privilege, added capabilities, or an unsafe sysctl);
    remove it, or ask for the verb use-host on {{ . }}
  reason: Forbidden
{{- end }}
