{{ include "dormouse.account" (list . "dormouse-controller") }}
---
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
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: &children [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: *children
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
  {{- if .Values.families.applications }}
  - apiGroups: [dormouse.dev]
    resources: [applications]
    verbs: [get, list, watch, patch]
  - apiGroups: [dormouse.dev]
    resources: [applications/status, applications/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: *children
  - apiGroups: [apps]
    resources: [deployments]
    verbs: *children
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: *children
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [update]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.families.android }}
  - apiGroups: [dormouse.dev]
    resources: [redroidinstances, redroidtasks]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [redroidinstances/status, redroidinstances/finalizers, redroidtasks/status, redroidtasks/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: *children
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: *children
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  # To say that one which a task mounts is missing.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  {{- end }}
  {{- if .Values.families.machines }}
  - apiGroups: [dormouse.dev]
    resources: [fleets, disktypes]
    verbs: [list, watch]
  - apiGroups: [dormouse.dev]
    resources: [instances, instancetypes, networks, subnets]
    verbs: [get, list, watch, patch]
  - apiGroups: [dormouse.dev]
    resources: [disks]
    verbs: *children
  - apiGroups: [dormouse.dev]
    resources: [instances/status, instances/finalizers, disks/status, fleets/status, networks/status, subnets/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: *children
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # So that no host needs to.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  {{- if .Values.families.devenvs }}
  - apiGroups: [dormouse.dev]
    resources: [devenvs]
    verbs: [get, list, watch, patch]
  - apiGroups: [dormouse.dev]
    resources: [devenvs/status, devenvs/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, secrets]
    verbs: *children
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  {{- if .Values.families.machines }}
  - apiGroups: [dormouse.dev]
    resources: [instances, networks, subnets]
    verbs: *children
  {{- end }}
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
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [dormouse-controller]
    verbs: [get, update]
