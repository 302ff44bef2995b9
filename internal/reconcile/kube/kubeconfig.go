package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig returns a kubeconfig with a single context, which is called name.
func Kubeconfig(name string, cluster *clientcmdapi.Cluster, userName string, user *clientcmdapi.AuthInfo) ([]byte, error) {
	context := &clientcmdapi.Context{Cluster: name, AuthInfo: userName, Namespace: metav1.NamespaceDefault}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{userName: user},
		Contexts:       map[string]*clientcmdapi.Context{name: context},
		CurrentContext: name,
	})
}
