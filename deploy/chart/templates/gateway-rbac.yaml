{{ include "dormouse.account" (list . "dormouse-gateway") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-gateway
rules:
  - apiGroups: [dormouse.dev]
    resources: [wakeroutes]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [wakeroutes/status]
    verbs: [update, patch]
  - apiGroups: [dormouse.dev]
    resources: [tunnels, fleets]
    verbs: [list, watch]
  {{- if .Values.families.machines }}
  - apiGroups: [dormouse.dev]
    resources: [instances, disks]
    verbs: [get]
  {{- end }}
  - apiGroups: [""]
    resources: [pods, namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  # To learn, while shutting down, whether any Service still leads to it.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-gateway
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dormouse-identity]
    verbs: [get, update]
