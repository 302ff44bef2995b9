apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: {{.Dir}}/ca.crt
# The firewall keeps this to the worker itself.
readOnlyPort: 10255
rotateCertificates: true
clusterDomain: cluster.local
clusterDNS: [{{.LocalAddress}}]
resolvConf: ""
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
