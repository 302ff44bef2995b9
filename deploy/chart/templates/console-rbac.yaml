{{- if .Values.console.enabled }}
{{- $prefix := .Values.console.oidc.prefix }}
{{- include "dormouse.account" (list . "dormouse-console") }}
---
# Under its own name, the console only reads. It keeps one cache for everyone, and learns from RBAC who may see what.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-console
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, sleepgroups, redroidinstances, redroidtasks, instances, disks, snapshots, networks, fleets, devenvs,
      environments, previews, previewclasses, flows, flowmodules, savingsrecords]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  # The policy dormouse-console-people decides what it may write there.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [dormouse-console-people]
    verbs: [get, update, escalate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-console
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [dormouse.dev]
    resources: [consolesessions]
    verbs: [get, list, create, delete]
---
# The console lists here those who are signed in, and can act as them. A right to impersonate every user or group would
# include the cluster's own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-console-people
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-console-people
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-console-people}
subjects:
  - {kind: ServiceAccount, name: dormouse-console, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-console-people
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        resources: [clusterroles]
        resourceNames: [dormouse-console-people]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: the-console
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-console'
  variables:
    - name: rules
      expression: "dyn(object).?rules.orValue(null) == null ? [] : dyn(object).rules"
  validations:
    # A label could add the role to another, and an aggregation rule could fill it from others.
    - expression: oldObject != null && !has(object.aggregationRule) && object.metadata.?labels == oldObject.metadata.?labels
      message: the console may change only the rules of this role
      reason: Forbidden
    - expression: >-
        variables.rules.all(rule, rule.verbs == ['impersonate'] && rule.?apiGroups.orValue([]) == [''] && !has(rule.nonResourceURLs) &&
          rule.?resources.orValue([]) in [['users'], ['groups']] && size(rule.?resourceNames.orValue([])) > 0 &&
          rule.resourceNames.all(name, !name.startsWith('system:') &&
            {{ if $prefix }}name.startsWith('{{ $prefix }}'){{ else }}!name.contains(':'){{ end }}))
      message: the console may act only as named people and groups that have its prefix, and never as the cluster's own
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-console-people" }}
---
# Whoever writes a session can become anyone, so a role in this namespace is not enough.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-console-sessions
spec:
  {{- include "dormouse.specPolicy" "consolesessions" | nindent 2 }}
  validations:
    - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-console'
      message: only the console begins a session; sign in there
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-console-sessions" }}
{{- end }}
