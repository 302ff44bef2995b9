# It keeps its connections to the cache and the database open, and exits if the database is not there as it starts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 1
  {{- include "shop.pods" (list . "api" 8080 "--needs=http://db-0.db:5432" (print "--retry=" .Values.retry) "--calls=http://cache:6379,http://db-0.db:5432") | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - {port: 80, targetPort: 8080}
