{{- /* The roles have only the families that are switched on. */}}
{{- $sleeper := dict "applications" (list "applications" "sleepgroups") "android" (list "redroidinstances") "machines" (list "instances")
  "devenvs" (list "devenvs") "environments" (list "environments") "flows" (list "flowmodules") }}
{{- $uses := dict "applications" (list "applications/connect" "sleepgroups/connect") "android" (list "redroidinstances/connect") "devenvs" (list "devenvs/connect")
  "flows" (list "flowmodules/connect") "machines" (list "instances/connect" "instances/console" "instances/log" "instances/export" "snapshots/clone" "disks/export" "disks/import") }}
{{- $written := list }}{{ $sleepers := list }}{{ $statuses := list }}{{ $used := list "tunnels" }}
{{- $derived := ternary (list "wakeroutes" "flownodes") (list "wakeroutes") .Values.families.flows }}
{{- range $family, $resources := include "dormouse.resources" . | fromYaml }}
{{- if get $.Values.families $family }}
{{- $written = concat $written $resources }}{{ $used = concat $used (get $uses $family | default list) }}
{{- range get $sleeper $family | default list }}{{ $sleepers = append $sleepers . }}{{ $statuses = append $statuses (print . "/status") }}{{ end }}
{{- end }}
{{- end }}
{{- range $role := list "view" "edit" "admin" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  {{- include "dormouse.rule" (list (concat $written $derived) "get, list, watch") }}
  # In one namespace, this lets the shared console show what was saved there.
  {{- include "dormouse.rule" (list (list "savingsrecords") "get, list") }}
  {{- if $.Values.families.previews }}
  # This has an effect only for those who have the role in the whole cluster.
  {{- include "dormouse.rule" (list (list "previews") "get, list, watch") }}
  {{- end }}
  {{- if ne $role "view" }}
  {{- include "dormouse.rule" (list $written "create, update, patch, delete, deletecollection") }}
  {{- include "dormouse.rule" (list $statuses "get, update, patch") }}
  {{- include "dormouse.rule" (list $used "create") }}
  {{- if $.Values.families.devenvs }}
  {{- include "dormouse.rule" (list (list "devenvs/scale") "get, update, patch") }}
  {{- end }}
  {{- if $.Values.families.environments }}
  # Some clusters ask this of an account that makes an Environment's members.
  {{- include "dormouse.rule" (list (list "environments/finalizers") "update") }}
  {{- end }}
  {{- end }}
  {{- if eq $role "admin" }}
  # To see who is connecting and revoke their tickets, and to have what Dormouse derives made anew.
  {{- include "dormouse.rule" (list (append $derived "tunnels") "get, list, watch, delete, deletecollection") }}
  {{- end }}
---
{{- end }}
# May only wake, sleep, suspend and resume. The policy dormouse-status keeps it to those fields.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-waker
rules:
  {{- include "dormouse.rule" (list $sleepers "get, list, watch") }}
  {{- include "dormouse.rule" (list $statuses "get, patch") }}
{{- if .Values.families.machines }}
---
# Users may see which sizes there are to choose from.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-types
rules:
  - apiGroups: [dormouse.dev]
    resources: [instancetypes, disktypes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-types
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-types}
{{ include "dormouse.users" . }}
{{- end }}
---
# Users may reach the tunnel port. Only a Tunnel's key opens anything there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-tunnel
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get]
    resourceNames:
      {{- range include "dormouse.gateways" . | splitList "," }}
      - https:{{ . }}:tunnel
      {{- end }}
  {{- if .Values.users.portForward }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # A role cannot name a Deployment's pods, so the policy dormouse-port-forward keeps this to the gateway's.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dormouse-tunnel
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dormouse-tunnel}
{{ include "dormouse.users" . }}
{{- if .Values.users.portForward }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-port-forward
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/portforward]
        operations: [CONNECT]
  validations:
    - expression: >-
        request.name.startsWith('dormouse-gateway-') ||
        authorizer.group('').resource('pods').subresource('exec').namespace(request.namespace).check('create').allowed()
      message: you may port-forward only to the gateway's pods in this namespace; for any other, ask for the verb create on pods/exec
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-port-forward" }}
{{- end }}
