{{- $gateway := .Values.gateway }}
{{- range $name := include "dormouse.gateways" . | splitList "," }}
{{- $selector := dict "dormouse.dev/gateway" $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "dormouse.labels" "gateway" | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels: {{ toJson $selector }}
  # Each change of the ready replicas costs a write for every target, so all are replaced at once.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    metadata:
      {{- include "dormouse.podMetadata" (list $gateway (merge (include "dormouse.labels" "gateway" | fromYaml) $selector)) | nindent 6 }}
    spec:
      serviceAccountName: dormouse-gateway
      # The five minutes are for the controller to take the replica out of every EndpointSlice.
      terminationGracePeriodSeconds: {{ add 300 $gateway.lingerSeconds $gateway.drainSeconds }}
      {{- include "dormouse.pod" (list $ $gateway) | nindent 6 }}
      {{- include "dormouse.spread" $selector | nindent 6 }}
      containers:
        - name: gateway
          args:
            - gateway
            - --namespace={{ $.Release.Namespace }}
            - --name={{ $name }}
            - --pod-uid=$(POD_UID)
            - --threads={{ int $gateway.threads }}
            - --max-connections={{ int $gateway.limits.connections }}
            - --max-held={{ int $gateway.limits.held }}
            - --max-held-per-target={{ int $gateway.limits.heldPerTarget }}
            - --max-wakes-per-namespace={{ int $gateway.limits.wakesPerNamespace }}
            - --linger={{ int $gateway.lingerSeconds }}s
            - --drain-timeout={{ int $gateway.drainSeconds }}s
          env:
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: lease, containerPort: 8080}
            - {name: tunnel, containerPort: 8443}
            - {name: control, containerPort: 8444}
            - {name: metrics, containerPort: 9090}
          {{- include "dormouse.container" (list $ $gateway) | nindent 10 }}
          {{- include "dormouse.probes" "metrics" | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "dormouse.labels" "gateway" | nindent 4 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: lease, port: 80, targetPort: lease}
    - {name: tunnel, port: 443, targetPort: tunnel}
{{- if $gateway.disruptionBudget }}
---
{{ include "dormouse.disruptionBudget" (list $ $name $selector) }}
{{- end }}
{{- end }}
{{- if $gateway.networkPolicies }}
---
# This shuts every target's port. The controller then opens each to that target's own clients.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dormouse-gateway
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "dormouse.labels" "gateway" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: lease}, {port: tunnel}, {port: metrics}]
    - ports: [{port: control}]
      from:
        - podSelector:
            matchLabels: {{- include "dormouse.labels" "controller" | nindent 14 }}
        # The replicas share their idle times.
        - podSelector:
            matchLabels: {{- include "dormouse.labels" "gateway" | nindent 14 }}
{{- end }}
