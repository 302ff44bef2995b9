# A phone that sleeps. An administrator must first switch Android on; see docs/android.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: redroid-data-base-pvc
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: redroid-data-diff-pvc
spec:
  # Not ReadWriteMany, which is NFS on most clusters: an overlay cannot be written there.
  # Devices that share this claim run on one node; give each its own to spread them.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: dormouse.dev/v1alpha1
kind: RedroidInstance
metadata:
  name: pixel
  labels: {pool: phones}
spec:
  index: 0
  image: redroid/redroid:16.0.0-latest
  screen: {width: 1080, height: 2400, dpi: 420}
  sleep:
    after: 30m
