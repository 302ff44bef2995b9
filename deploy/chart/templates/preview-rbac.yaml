{{- if include "dormouse.previews" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-previews
rules:
  # The policy dormouse-preview-controller keeps this to the namespaces of previews.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [dormouse-preview-namespaces]
    verbs: [get]
  # What a class provides.
  - apiGroups: [""]
    resources: [configmaps, limitranges, resourcequotas, secrets, serviceaccounts]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [admin, edit, view, dormouse-waker, dormouse-preview-owner]
    verbs: [bind]
  # The role of a class's subjects.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [get, list, watch, create, patch]
  # No preview expires during an update.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [dormouse-preview-up]
    verbs: [get]
  # To hand the copy of a seed over to a preview's claim.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-previews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-previews}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote .Release.Namespace }}}
---
# A preview's owner has this in its namespace, besides the role admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-preview-owner
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, update, patch, delete]
{{- end }}
