apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: {{quote .Kubeconfig}}
mode: iptables
clusterCIDR: {{.PodRange}}
oomScoreAdj: 0
# Zero leaves these alone. Some are the whole machine's.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
