# Before anything is removed, this wakes every sleeping object and gives its Service a selector.
apiVersion: batch/v1
kind: Job
metadata:
  name: dormouse-uninstall
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "dormouse.labels" "uninstall" | nindent 8 }}
    spec:
      serviceAccountName: dormouse-uninstall
      restartPolicy: Never
      {{- include "dormouse.pod" (list . .Values.controller) | nindent 6 }}
      containers:
        - name: bypass
          args: [bypass, --namespace={{ .Release.Namespace }}]
          {{- include "dormouse.container" (list . .Values.controller) | nindent 10 }}
---
{{ include "dormouse.account" (list . "dormouse-uninstall") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-uninstall
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, devenvs, sleepgroups, wakeroutes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-uninstall
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dormouse-settings]
    verbs: [patch]
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
# Afterwards, this removes the finalizers that no controller would, and the companions of egress policies. Its rights exist only while it runs.
apiVersion: batch/v1
kind: Job
metadata:
  name: dormouse-finalizers
  namespace: {{ .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "dormouse.labels" "uninstall" | nindent 8 }}
    spec:
      serviceAccountName: dormouse-finalizers
      restartPolicy: Never
      {{- include "dormouse.pod" (list . .Values.controller) | nindent 6 }}
      containers:
        - name: remove-finalizers
          args: [remove-finalizers]
          {{- include "dormouse.container" (list . .Values.controller) | nindent 10 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dormouse-finalizers
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-finalizers
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [dormouse.dev]
    resources: [applications, devenvs, disks, instances, instancetypes, networks, previews, sleepgroups, snapshots, subnets]
    verbs: [list, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse-finalizers
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-finalizers}
subjects:
  - {kind: ServiceAccount, name: dormouse-finalizers, namespace: {{ quote .Release.Namespace }}}
