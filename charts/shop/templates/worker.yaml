# It has no port, and polls the cache for work.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 1
  {{- include "shop.pods" (list . "worker" 0 "--needs=http://cache:6379,http://db-0.db:5432" (print "--retry=" .Values.retry) "--calls=http://cache:6379") | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: {{ quote .Values.report.schedule }}
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: report
              image: {{ quote .Values.image }}
              args: [shop, report, --once, "--needs=http://db-0.db:5432"]
