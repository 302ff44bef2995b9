# A virtual machine that hibernates after half an hour with no use, and wakes on the next ssh.
# Put your own key below, apply this, and run: dormouse vm ssh root@box
apiVersion: dormouse.dev/v1alpha1
kind: InstanceType
metadata:
  name: small
capabilities:
  cpu: 1
  memory: 256Mi
---
apiVersion: dormouse.dev/v1alpha1
kind: Instance
metadata:
  name: box
spec:
  instanceTypeRef: {name: small}
  # The local cluster has this image. Any other host gets it from: dormouse image guest
  image: host:tiny
  rootDiskSize: 1Gi
  sshKeys:
    - ssh-ed25519 AAAA... you@example.com
  sleep:
    after: 30m
