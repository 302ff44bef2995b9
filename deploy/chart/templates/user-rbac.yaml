apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, redroidinstances, redroidtasks, instances, disks, networks, subnets, devenvs, environments, environmenttemplates, wakeroutes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, redroidinstances, redroidtasks, instances, disks, networks, subnets, devenvs, environments, environmenttemplates]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [dormouse.dev]
    resources: [applications/status, redroidinstances/status, instances/status, devenvs/status, environments/status]
    verbs: [get, update, patch]
  - apiGroups: [dormouse.dev]
    resources: [devenvs/scale]
    verbs: [get, update, patch]
  # Some clusters ask this of an account that makes an Environment's members.
  - apiGroups: [dormouse.dev]
    resources: [environments/finalizers]
    verbs: [update]
  - apiGroups: [dormouse.dev]
    resources: [wakeroutes]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [applications/connect, redroidinstances/connect, instances/connect, instances/console, instances/log, disks/export, disks/import, devenvs/connect, tunnels]
    verbs: [create]
---
# May only wake, sleep, suspend and resume. The policy dormouse-status keeps it to those fields.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-waker
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, redroidinstances, instances, devenvs, environments]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [applications/status, redroidinstances/status, instances/status, devenvs/status, environments/status]
    verbs: [get, patch]
---
# Everyone may see which sizes there are to choose from.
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
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated}
---
# Everyone may knock at the tunnel port. Only a Tunnel's key opens anything there.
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dormouse-tunnel
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dormouse-tunnel}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated}
