package machines

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/setup"
)

func joinCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "join NAME", Short: "Print a kubeconfig for the agent of a host that is no node",
		Long: "Print a kubeconfig for the agent of a host that is no node. It can change only that Fleet and its machines.\n\n" +
			"To revoke it, delete the service account fleet-NAME in Dormouse's namespace.",
		Example: "  dormouse fleet join rack-1 > agent.kubeconfig",
	}
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		named := metav1.ObjectMeta{Namespace: setup.Release(ctx, s, c, 0).Namespace, Name: "fleet-" + args[0]}
		role := rbacv1.RoleRef{Kind: "ClusterRole", Name: "dormouse-agent"}
		if err := c.Get(ctx, client.ObjectKey{Name: role.Name}, &rbacv1.ClusterRole{}); err != nil {
			return fmt.Errorf("%w; switch machines on with: dormouse install --set families.machines=true", err)
		}
		token := &corev1.Secret{ObjectMeta: named, Type: corev1.SecretTypeServiceAccountToken}
		token.Annotations = map[string]string{corev1.ServiceAccountNameKey: named.Name}
		for _, object := range []client.Object{&corev1.ServiceAccount{ObjectMeta: named}, token, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "dormouse-" + named.Name},
			RoleRef:    role,
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: named.Namespace, Name: named.Name}},
		}} {
			if err := c.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
				return err
			}
		}
		if err := s.Await(ctx, time.Minute, func(ctx context.Context) (string, error) {
			err := c.Get(ctx, client.ObjectKeyFromObject(token), token)
			if err != nil || len(token.Data[corev1.ServiceAccountTokenKey]) > 0 {
				return "", err
			}
			return "waiting for Kubernetes to issue the token", nil
		}); err != nil {
			return err
		}
		server := rest.CopyConfig(c.Config)
		if err := rest.LoadTLSFiles(server); err != nil {
			return err
		}
		text, err := clientcmd.Write(clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{
				"dormouse": {Server: server.Host, TLSServerName: server.ServerName, CertificateAuthorityData: server.CAData},
			},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{named.Name: {Token: string(token.Data[corev1.ServiceAccountTokenKey])}},
			Contexts:       map[string]*clientcmdapi.Context{"dormouse": {Cluster: "dormouse", AuthInfo: named.Name}},
			CurrentContext: "dormouse",
		})
		_, _ = s.Out.Write(text)
		return err
	})
}
