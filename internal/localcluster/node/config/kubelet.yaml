apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://{{.Socket}}
authentication:
  x509:
    clientCAFile: {{quote .Authority}}
tlsCertFile: {{quote .Kubelet.Cert}}
tlsPrivateKeyFile: {{quote .Kubelet.Key}}
clusterDomain: cluster.local
clusterDNS: [{{.DNSAddress}}]
resolvConf: ""
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
{{- if .LimitedSwap }}
memorySwap: {swapBehavior: LimitedSwap}
{{- end }}
oomScoreAdj: 0
volumePluginDir: {{.RunDir}}/flex-volumes
makeIPTablesUtilChains: false
# The disk is the user's, and a loaded image cannot be pulled again.
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
