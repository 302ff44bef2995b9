{{/* Names are fixed: a cluster has one Dormouse. */}}

{{- define "dormouse.labels" -}}
app.kubernetes.io/name: dormouse
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The gateways' names, with commas between. The first keeps its name when shards are added. */}}
{{- define "dormouse.gateways" -}}
dormouse-gateway{{ range untilStep 1 (int .Values.gateway.shards) 1 }},dormouse-gateway-shard{{ . }}{{ end }}
{{- end }}

{{/* Takes a list: the root, and a component's values. */}}
{{- define "dormouse.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{ include "dormouse.placement" . }}
{{- end }}

{{- define "dormouse.placement" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
enableServiceLinks: false
{{- $nodes := dict "kubernetes.io/os" "linux" }}
{{- with $component.image | default $root.Values.image | splitList "@" | first | regexFind "-(amd64|arm64)$" }}
{{- $_ := set $nodes "kubernetes.io/arch" (trimPrefix "-" .) }}
{{- end }}
nodeSelector: {{ merge (dict) $component.nodeSelector $nodes | toJson }}
{{- with $component.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $component.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with $component.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes a list: a component's values, and the labels that its pods must have. */}}
{{- define "dormouse.podMetadata" -}}
{{- $component := first . -}}
labels: {{ merge (dict) (last .) $component.podLabels | toJson }}
{{- with $component.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes a list: the root, a name, and a selector's labels. */}}
{{- define "dormouse.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ index . 1 }}
  namespace: {{ (index . 0).Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ index . 2 | toJson }}
{{- end }}

{{/* The subjects of the bindings that all users get. */}}
{{- define "dormouse.users" -}}
{{- $subjects := list }}
{{- range .Values.users.groups }}
{{- $subjects = append $subjects (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" .) }}
{{- end -}}
subjects: {{ toJson $subjects }}
{{- end }}

{{- define "dormouse.container" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
image: {{ required "set image: none is published, so make one with `dormouse image push REGISTRY/dormouse`" $root.Values.image | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
resources: {{ toJson $component.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the name of the port. */}}
{{- define "dormouse.probes" -}}
startupProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 1
  failureThreshold: 600
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Takes a selector's labels, as a dict. */}}
{{- define "dormouse.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{ toJson . }}
{{- end }}

{{/* Takes a list: the root, a name shared by the account and its roles, and a kind of role. */}}
{{- define "dormouse.binding" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $kind := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{/* Takes a list: the root, and a name. Makes an account, and binds both of its roles. */}}
{{- define "dormouse.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ index . 1 }}
  namespace: {{ (index . 0).Release.Namespace }}
---
{{ include "dormouse.binding" (append . "Role") }}
---
{{ include "dormouse.binding" (append . "ClusterRole") }}
{{- end }}

{{/* Takes a policy's name. */}}
{{- define "dormouse.enforce" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}

{{/* CEL that is true for the chart's own agents, and for those of dormouse fleet join. */}}
{{- define "dormouse.isAgent" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-agent' || request.userInfo.username.startsWith('system:serviceaccount:{{ .Release.Namespace }}:fleet-')
{{- end }}

{{/* The kinds that users write, by family. */}}
{{- define "dormouse.resources" -}}
applications: [applications, sleepgroups]
android: [redroidinstances, redroidtasks]
machines: [instances, disks, snapshots, networks, subnets]
devenvs: [devenvs]
flows: [flows, flowprojects, flowmodules, flowsignals, flowtrackers]
environments: [environments, environmenttemplates]
{{- end }}

{{/* Takes a list: some of our resources, which may be none, and verbs. */}}
{{- define "dormouse.rule" -}}
{{- if first . }}
  - apiGroups: [dormouse.dev]
    resources: {{ first . | toJson }}
    verbs: [{{ last . }}]
{{- end }}
{{- end }}

{{/* Gives "true" if previews are reconciled, and otherwise nothing. */}}
{{- define "dormouse.previews" -}}
{{- if and .Values.families.previews .Values.families.applications (not .Values.watchNamespaces) }}true{{ end }}
{{- end }}
