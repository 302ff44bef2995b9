# Each night, test every phone of a pool, two at a time.
apiVersion: dormouse.dev/v1alpha1
kind: RedroidTask
metadata:
  name: smoke
spec:
  schedule: "0 3 * * *"
  timezone: Europe/Berlin
  instanceSelector:
    matchLabels: {pool: phones}
  parallelism: 2
  activeDeadlineSeconds: 1800
  integrations:
    - name: test
      image: registry.example.com/adb-tools:1
      adbConnect: true
      command: [adb, shell, getprop, ro.build.version.sdk]
---
# Once, stop one phone and pack up its data.
apiVersion: dormouse.dev/v1alpha1
kind: RedroidTask
metadata:
  name: backup
spec:
  instances:
    - name: pixel
  suspendInstance: true
  android: None
  volumes:
    - name: backups
      persistentVolumeClaim: {claimName: backups}
  integrations:
    - name: tar
      image: busybox:1.37
      command: [sh, -c, 'tar -cvf "/backups/$INSTANCE_NAME.tar" -C /data-diff upper']
      volumeMounts:
        - {name: backups, mountPath: /backups}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
