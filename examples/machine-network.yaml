# Two machines that reach each other, on any hosts, and a Disk that outlives them.
# It needs the InstanceType of machine.yaml. Try: dormouse vm console db
apiVersion: dormouse.dev/v1alpha1
kind: Network
metadata:
  name: lab
---
apiVersion: dormouse.dev/v1alpha1
kind: Subnet
metadata:
  name: lab
spec:
  networkRef: {name: lab}
  cidrs: [10.0.0.0/24]
---
apiVersion: dormouse.dev/v1alpha1
kind: Disk
metadata:
  name: data
spec:
  resources: {storage: 1Gi}
---
apiVersion: dormouse.dev/v1alpha1
kind: Instance
metadata:
  name: db
spec:
  instanceTypeRef: {name: small}
  image: host:tiny
  rootDiskSize: 1Gi
  disks:
    - {name: data, diskRef: {name: data}}
  networkInterfaces:
    - {name: lab, subnetRef: {name: lab}, ips: [10.0.0.10]}
---
apiVersion: dormouse.dev/v1alpha1
kind: Instance
metadata:
  name: web
spec:
  instanceTypeRef: {name: small}
  image: host:tiny
  rootDiskSize: 1Gi
  networkInterfaces:
    - {name: lab, subnetRef: {name: lab}}
