package devenv

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// tailnetHost is the name under which a cluster's Tailscale operator joins the tailnet.
func tailnetHost(env *v1alpha1.Devenv) string { return env.ClusterName() + "-ts" }

// applyKubeconfig publishes admin in the Devenv's kubeconfig Secret. If admin is nil, the Secret is left as it is.
func applyKubeconfig(ctx context.Context, p *Pass, admin []byte) (err error) {
	if admin == nil {
		return nil
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name + "-kubeconfig", Labels: children.StandardLabels(p.Name, "kubeconfig")},
		Data:       map[string][]byte{v1alpha1.KubeconfigKey: admin},
	}
	if tailscale := p.Spec.Integrations.Tailscale; tailscale != nil {
		// Tailscale's API server proxy authenticates callers by their tailnet identity. The token only keeps kubectl
		// from asking for a password.
		host := tailnetHost(p.Devenv)
		server := &clientcmdapi.Cluster{Server: "https://" + host + "." + string(tailscale.Tailnet)}
		user := &clientcmdapi.AuthInfo{Token: "unused"}
		secret.Data[v1alpha1.TailnetKubeconfigKey], err = kube.Kubeconfig(host, server, "tailscale-auth", user)
		if err != nil {
			return err
		}
	}
	if err := p.Children.Apply(ctx, secret, children.Policy{}); err != nil {
		return err
	}
	p.Status.KubeconfigRef = &v1alpha1.NameRef{Name: v1alpha1.ObjectName(secret.Name)}
	return nil
}
