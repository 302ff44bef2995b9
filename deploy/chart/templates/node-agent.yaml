{{- if or .Values.nodeAgent.enabled .Values.doze.enabled }}
{{- $agent := .Values.nodeAgent }}
{{- $selector := dict "dormouse.dev/node-agent" "true" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dormouse-node-agent
  namespace: {{ .Release.Namespace }}
---
# The agent reads the controller's certificate, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-node-agent
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dormouse-certificate]
    verbs: [get]
---
{{ include "dormouse.binding" (list . "dormouse-node-agent" "Role") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dormouse-node-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "dormouse.labels" "node-agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  # No traffic passes through an agent. While one is away, the pods of its node only stay awake.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 33%}
  template:
    metadata:
      {{- include "dormouse.podMetadata" (list $agent (merge (include "dormouse.labels" "node-agent" | fromYaml) $selector)) | nindent 6 }}
    spec:
      serviceAccountName: dormouse-node-agent
      # It finds each pod's network namespace through that pod's processes.
      hostPID: true
      {{- include "dormouse.placement" (list . $agent) | nindent 6 }}
      containers:
        - name: agent
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [node-agent, --namespace={{ .Release.Namespace }}]
          ports:
            - {name: control, containerPort: 8444}
            - {name: health, containerPort: 8081}
          resources: {{ toJson $agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          {{- include "dormouse.probes" "health" | nindent 10 }}
{{- end }}
