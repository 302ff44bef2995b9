{{- if .Values.console.enabled }}
{{- $console := .Values.console }}
{{- $labels := include "dormouse.labels" "console" | fromYaml }}
{{- if not (and $console.url $console.oidc.issuer $console.oidc.clientID) }}
{{- fail "the shared console never runs without sign-in; set console.url, console.oidc.issuer and console.oidc.clientID" }}
{{- end }}
{{- if not (regexMatch "^(https://[-.a-z0-9]+|http://([-.a-z0-9]+[.])?localhost)(:[0-9]+)?$" $console.url) }}
{{- fail "console.url must be https:// and a host in lower case, with no path, such as https://dormouse.example.com" }}
{{- end }}
{{- if not (hasPrefix "https://" $console.oidc.issuer) }}
{{- fail "console.oidc.issuer must start with https://" }}
{{- end }}
{{- if hasPrefix "system:" .Values.console.oidc.prefix }}
{{- fail "console.oidc.prefix cannot start with system:, which is for the cluster's own users; use oidc: or another" }}
{{- end }}
{{- $host := (urlParse $console.url).host | splitList ":" | first }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dormouse-console
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ $console.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      {{- include "dormouse.podMetadata" (list $console $labels) | nindent 6 }}
    spec:
      serviceAccountName: dormouse-console
      {{- include "dormouse.pod" (list . $console) | nindent 6 }}
      {{- include "dormouse.spread" $labels | nindent 6 }}
      containers:
        - name: console
          args:
            - shared-console
            - --namespace={{ .Release.Namespace }}
            - --url={{ $console.url }}
            - --session-length={{ $console.sessionLength }}
            {{- with $console.oidc }}
            - {{ printf "--oidc-issuer=%s" .issuer | quote }}
            - {{ printf "--oidc-client-id=%s" .clientID | quote }}
            - {{ printf "--oidc-certificate-authority=%s" .certificateAuthority | quote }}
            - {{ printf "--oidc-scopes=%s" (join "," .scopes) | quote }}
            - {{ printf "--oidc-username-claim=%s" .usernameClaim | quote }}
            - {{ printf "--oidc-groups-claim=%s" .groupsClaim | quote }}
            - {{ printf "--oidc-prefix=%s" .prefix | quote }}
            {{- end }}
          {{- with $console.oidc.secretName }}
          env:
            - name: DORMOUSE_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: clientSecret}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          # Every request to a shared host depends on it, so it serves until the proxy has stopped asking it.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- include "dormouse.container" (list . $console) | nindent 10 }}
          {{- include "dormouse.probes" "http" | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: dormouse-console
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
{{- if $console.httpRoute.parentRefs }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: dormouse-console
  namespace: {{ .Release.Namespace }}
spec:
  parentRefs: {{ toJson $console.httpRoute.parentRefs }}
  hostnames: [{{ quote $host }}]
  rules:
    - backendRefs: [{name: dormouse-console, port: 80}]
      timeouts: {request: 0s}
{{- else }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: dormouse-console
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $console.ingress.annotations }}
spec:
  {{- with $console.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if hasPrefix "https" $console.url }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $console.ingress.tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: dormouse-console, port: {name: http}}
{{- end }}
{{- if $console.disruptionBudget }}
---
{{ include "dormouse.disruptionBudget" (list . "dormouse-console" $labels) }}
{{- end }}
{{- end }}
