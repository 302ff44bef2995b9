{{- $families := .Values.families }}
{{- include "dormouse.account" (list . "dormouse-controller") }}
---
# Dormouse's own kinds. This holds in every namespace, so that one which is being deleted, and has lost its bindings, can finish.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-controller
rules:
  - apiGroups: [dormouse.dev]
    resources: [wakeroutes]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [dormouse.dev]
    resources: [wakeroutes/status, wakeroutes/finalizers]
    verbs: [update]
  - apiGroups: [dormouse.dev]
    resources: [tunnels]
    verbs: [list, watch, delete]
  - apiGroups: [dormouse.dev]
    resources: [savingsrecords]
    verbs: [get, list, create, update, delete]
  # Egress policies select namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- if $families.applications }}
  - apiGroups: [dormouse.dev]
    resources: [applications, sleepgroups]
    verbs: [get, list, watch, patch]
  # For the label dormouse.dev/sleep-after.
  - apiGroups: [dormouse.dev]
    resources: [sleepgroups]
    verbs: [create, delete]
  - apiGroups: [dormouse.dev]
    resources: [applications/status, applications/finalizers, sleepgroups/status, sleepgroups/finalizers]
    verbs: [update]
  {{- end }}
  {{- if $families.android }}
  - apiGroups: [dormouse.dev]
    resources: [redroidinstances, redroidtasks]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [redroidtasks]
    verbs: [patch]
  - apiGroups: [dormouse.dev]
    resources: [redroidinstances/status, redroidinstances/finalizers, redroidtasks/status, redroidtasks/finalizers]
    verbs: [update]
  {{- end }}
  {{- if $families.machines }}
  - apiGroups: [dormouse.dev]
    resources: [fleets, disktypes]
    verbs: [list, watch]
  - apiGroups: [dormouse.dev]
    resources: [instances, instancetypes, disks, snapshots, networks, subnets]
    verbs: [get, list, watch, patch]
  - apiGroups: [dormouse.dev]
    resources: [disks{{ if $families.devenvs }}, instances, networks, subnets{{ end }}]
    verbs: [create, delete]
  # For spec.ttl.
  - apiGroups: [dormouse.dev]
    resources: [instances]
    verbs: [delete]
  - apiGroups: [dormouse.dev]
    resources: [instances/status, instances/finalizers, disks/status, snapshots/status, fleets/status, networks/status, subnets/status]
    verbs: [update]
  # To know how much of a node is left for guests.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- if $families.devenvs }}
  - apiGroups: [dormouse.dev]
    resources: [devenvs]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [dormouse.dev]
    resources: [devenvs/status, devenvs/finalizers]
    verbs: [update]
  {{- end }}
  {{- if $families.flows }}
  - apiGroups: [dormouse.dev]
    resources: [flows]
    verbs: [get, list, watch, patch]
  - apiGroups: [dormouse.dev]
    resources: [flowprojects]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [flowmodules]
    verbs: [get, list, watch, create]
  - apiGroups: [dormouse.dev]
    resources: [flownodes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [dormouse.dev]
    resources: [flowsignals, flowtrackers]
    verbs: [get, list, watch, delete]
  - apiGroups: [dormouse.dev]
    resources: [flowsignals]
    verbs: [patch]
  - apiGroups: [dormouse.dev]
    resources: [flows/status, flows/finalizers, flowmodules/status, flowmodules/finalizers, flowprojects/status, flowsignals/status, flowtrackers/status]
    verbs: [update]
  {{- end }}
  {{- if $families.environments }}
  - apiGroups: [dormouse.dev]
    resources: [environments]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [dormouse.dev]
    resources: [environmenttemplates]
    verbs: [list, watch]
  - apiGroups: [dormouse.dev]
    resources: [environments/status, environments/finalizers, environmenttemplates/status]
    verbs: [update]
  {{- end }}
  {{- if $families.previews }}
  - apiGroups: [dormouse.dev]
    resources: [previews]
    verbs: [get, list, watch, create, patch, delete]
  # It can give a class's subjects only what it has itself.
  - apiGroups: [dormouse.dev]
    resources: [previewclasses]
    verbs: [get, list, watch, use]
  - apiGroups: [dormouse.dev]
    resources: [previews/status, previewclasses/status, previewclasses/finalizers]
    verbs: [update]
  {{- end }}
---
# Kubernetes' kinds. This holds only in the namespaces that are watched.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-workloads
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: &children [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: *children
  # OpenShift asks this of whoever lists pods' addresses in an EndpointSlice. Elsewhere it means nothing.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices/restricted]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: *children
  # They linger when a Service loses its selector.
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To know the requests of pods whose template has none.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # To shrink the requests of a pod that dozes. They must still be restored once dozing is switched off.
  - apiGroups: [""]
    resources: [pods, pods/resize]
    verbs: [patch]
  {{- if .Values.doze.enabled }}
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # To replace a pod whose node has no room for it to grow back.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if or $families.applications $families.flows }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: *children
  {{- end }}
  {{- if or $families.applications $families.android }}
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: *children
  {{- end }}
  {{- if or $families.applications $families.devenvs $families.flows }}
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: *children
  {{- end }}
  {{- if $families.flows }}
  # To shorten the grace period of a module's pods once their namespace is being deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
  {{- if or $families.android $families.machines $families.devenvs }}
  - apiGroups: [""]
    resources: [pods]
    verbs: *children
  {{- end }}
  {{- if or $families.android $families.devenvs }}
  # To say that one which a task mounts is missing, and for a Devenv's bootstrap.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  {{- end }}
  {{- if $families.applications }}
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, patch]
  # To pause one while its workload sleeps.
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [update]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  {{- end }}
  {{- if $families.android }}
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  {{- end }}
  {{- if $families.machines }}
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # So that no host needs to.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  {{- if $families.devenvs }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: *children
  {{- end }}
  {{- if $families.flows }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: *children
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: *children
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: *children
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [dormouse-flow-module]
    verbs: [bind]
  {{- end }}
  {{- if $families.environments }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Members are made as the account that their Environment names. Admission decides who may name it.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
  {{- end }}
{{- range ternary (list "") (append .Values.watchNamespaces .Release.Namespace | uniq) (empty .Values.watchNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
metadata:
  name: dormouse-workloads
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-workloads}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-controller
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [dormouse.dev]
    resources: [portclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [dormouse.dev]
    resources: [portclaims/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dormouse-identity]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dormouse-settings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dormouse-certificate]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [dormouse-controller]
    verbs: [get, update]
