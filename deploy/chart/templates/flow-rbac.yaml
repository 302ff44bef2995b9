{{- if .Values.families.flows }}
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
    resourceNames: [dormouse-identity, dormouse-flow-runs]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
{{- end }}
