# A Job that runs once for each version of its spec, and a CronJob with a volume.
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: migrate
spec:
  jobUpdatePolicy: Rerun
  job:
    ttlSecondsAfterFinished: 3600
    template:
      spec:
        containers:
          - name: migrate
            image: busybox:1.37
            command: [sh, -c, echo migrated]
---
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: report
spec:
  storage:
    mountPath: /reports
    size: 1Gi
  cronJob:
    schedule: "0 2 * * *"
    timeZone: Europe/Berlin
    jobTemplate:
      spec:
        template:
          spec:
            containers:
              - name: report
                image: busybox:1.37
                command: [sh, -c, echo done >> /reports/log]
