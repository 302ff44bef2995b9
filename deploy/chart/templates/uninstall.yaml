# Before anything is removed, this wakes every sleeper and gives its Service a selector.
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
    resources: [applications, wakeroutes]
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
