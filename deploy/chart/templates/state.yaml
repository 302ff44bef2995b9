# Dormouse fills these in itself, so they hold nothing for an upgrade or a GitOps tool to put back.
apiVersion: v1
kind: Secret
metadata:
  name: dormouse-identity
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dormouse-settings
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dormouse-certificate
  namespace: {{ .Release.Namespace }}
