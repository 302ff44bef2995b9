apiVersion: apps/v1
kind: Deployment
metadata:
  name: dormouse-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "dormouse.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "dormouse.labels" "controller" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      {{- include "dormouse.podMetadata" (list .Values.controller (include "dormouse.labels" "controller" | fromYaml)) | nindent 6 }}
    spec:
      serviceAccountName: dormouse-controller
      {{- include "dormouse.pod" (list . .Values.controller) | nindent 6 }}
      {{- include "dormouse.spread" (include "dormouse.labels" "controller" | fromYaml) | nindent 6 }}
      containers:
        - name: controller
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --applications={{ .Values.families.applications }}
            - --flows={{ .Values.families.flows }}
            - --environments={{ .Values.families.environments }}
            - {{ printf "--share-settings=%s" (toJson (omit .Values.environments.share "access")) | quote }}
            {{- if include "dormouse.previews" . }}
            - --previews
            {{- end }}
            - --android={{ .Values.families.android }}
            - --machines={{ .Values.families.machines }}
            {{- if .Values.families.devenvs }}
            - --devenvs
            - {{ printf "--devenv-settings=%s" (toJson .Values.devenvs) | quote }}
            {{- end }}
            - {{ printf "--image=%s" .Values.image | quote }}
            {{- if eq .Values.platform "openshift" | or (and (not .Values.platform) (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
            - --openshift
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if .Values.doze.enabled }}
            - --doze-after={{ .Values.doze.after }}
            {{- end }}
            - --cpu-price={{ .Values.savings.prices.cpuHour }}
            - --memory-price={{ .Values.savings.prices.memoryGiBHour }}
            - --currency={{ .Values.savings.prices.currency }}
            - --savings-labels={{ join "," .Values.savings.labels }}
            - --workers={{ int .Values.controller.workers }}
            - --gateways={{ include "dormouse.gateways" . }}
            - --gateway-ports={{ .Values.gateway.ports }}
            - --ports-per-namespace={{ int .Values.gateway.portsPerNamespace }}
            - --port-rest={{ .Values.gateway.portRest }}
            - --gateway-network-policies={{ .Values.gateway.networkPolicies }}
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: health, containerPort: 8081}
          {{- include "dormouse.container" (list . .Values.controller) | nindent 10 }}
          {{- include "dormouse.probes" "health" | nindent 10 }}
          {{- if and .Values.families.devenvs .Values.devenvs.omni.enabled }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        # omnictl reads and writes files, and these hold credentials.
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
          {{- end }}
{{- if .Values.controller.disruptionBudget }}
---
{{ include "dormouse.disruptionBudget" (list . "dormouse-controller" (include "dormouse.labels" "controller" | fromYaml)) }}
{{- end }}
