{{- if .Values.families.environments }}
{{- if and .Values.environments.share.domain (not .Values.environments.share.from) }}
{{- fail "environments.share.domain needs environments.share.from, or the gateway would refuse your proxy; add such as: --set 'environments.share.from[0].namespace=ingress-nginx'" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-controller-environments
rules:
  - apiGroups: [dormouse.dev]
    resources: [environments]
    verbs: [get, list, watch, delete]
  - apiGroups: [dormouse.dev]
    resources: [environmenttemplates]
    verbs: [list, watch]
  - apiGroups: [dormouse.dev]
    resources: [environments/status, environments/finalizers, environmenttemplates/status]
    verbs: [update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Members are made as the account that their Environment names. Admission decides who may name it.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-controller-environments
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-controller-environments}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote .Release.Namespace }}}
{{- end }}
