apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: {{quote .Kubeconfig}}
{{- if .EnforcesPolicies}}
# kube-router rewrites the whole filter table of iptables, and would undo what kube-proxy writes there at that moment.
mode: nftables
{{- else}}
mode: iptables
{{- end}}
clusterCIDR: {{quote .ClusterCIDR}}
oomScoreAdj: 0
# Zero leaves these alone. Some are the whole machine's.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
