apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: {{ .Values.strategy }}}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ .Values.claim }}}}
      containers:
        - name: web
          image: {{ quote .Values.image }}
          args: {{ toJson .Values.args }}
          env:
            - {name: GREETING, value: {{ quote .Values.greeting }}}
          volumeMounts:
            - {name: data, mountPath: /data}
          readinessProbe: {periodSeconds: 1, httpGet: {port: 8080}}
{{- if .Values.size }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Values.claim }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.size }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: {{ .Values.port }}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
spec:
  rules:
    - host: {{ quote .Values.host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
{{- with .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: migrate, image: test.invalid/workload:1, args: {{ toJson . }}}
{{- end }}
{{- range .Values.extra }}
---
{{ toJson . }}
{{- end }}
