{{- if .Values.families.flows }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-controller-flows
rules:
  - apiGroups: [dormouse.dev]
    resources: [flows, flowprojects]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [flowmodules]
    verbs: [get, list, watch, create]
  - apiGroups: [dormouse.dev]
    resources: [flowsignals, flowtrackers]
    verbs: [list, watch, delete]
  - apiGroups: [dormouse.dev]
    resources: [flows/status, flows/finalizers, flowmodules/status, flowmodules/finalizers, flowprojects/status, flowsignals/status, flowtrackers/status]
    verbs: [update]
  - apiGroups: [dormouse.dev]
    resources: [flownodes]
    verbs: &children [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: *children
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: *children
  - apiGroups: [""]
    resources: [serviceaccounts, persistentvolumeclaims]
    verbs: *children
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: *children
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [dormouse-flow-module]
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-controller-flows
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-controller-flows}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote .Release.Namespace }}}
---
# Each module has this within its own namespace. Admission decides which Secrets and account a flow may name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-flow-module
rules:
  - apiGroups: [dormouse.dev]
    resources: [flows, flownodes, flowmodules, flowsignals, flowtrackers]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [flownodes/status, flowmodules/status, flowsignals/status]
    verbs: [update, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dormouse-identity]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-flows-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [dormouse.dev]
    resources: [flows, flowprojects, flownodes, flowmodules, flowsignals, flowtrackers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-flows-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [dormouse.dev]
    resources: [flows, flowprojects, flowmodules, flowsignals, flowtrackers]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [dormouse.dev]
    resources: [flownodes]
    verbs: [get, list, watch]
{{- end }}
