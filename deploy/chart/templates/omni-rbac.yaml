{{- if and .Values.families.devenvs .Values.devenvs.omni.enabled }}
{{- $claims := .Values.devenvs.omni.claims }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-omni
  namespace: {{ $claims.namespace | default .Release.Namespace | quote }}
rules:
  - apiGroups: [{{ $claims.apiVersion | splitList "/" | first | quote }}]
    resources: [{{ quote $claims.resource }}]
    verbs: [list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dormouse-omni
  namespace: {{ $claims.namespace | default .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dormouse-omni}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote .Release.Namespace }}}
---
# To learn how a claim is written, and to choose its composition.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-omni
rules:
  - apiGroups: [apiextensions.crossplane.io]
    resources: [compositeresourcedefinitions, compositions]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-omni
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-omni}
subjects:
  - {kind: ServiceAccount, name: dormouse-controller, namespace: {{ quote .Release.Namespace }}}
{{- end }}
