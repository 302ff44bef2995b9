//go:build linux

package kit

import (
	"context"
	"crypto/rand"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AsAccount returns a way into the cluster with a real token of a service account, which it creates if need be.
func (a *Access) AsAccount(ctx context.Context, namespace, name string) (*Access, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if err := a.Create(ctx, account); client.IgnoreAlreadyExists(err) != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{}
	if err := a.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, err
	}
	config, err := clientcmd.LoadFromFile(a.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: request.Status.Token}
	path := filepath.Join(filepath.Dir(a.Kubeconfig), name+"-"+rand.Text()+".kubeconfig")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		return nil, err
	}
	return newAccess(a.Tools, path)
}
