package devenvs

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"net"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	apiServicePort = 443
	// A Devenv's local port is a hash of its name within this range, so that a saved kubeconfig keeps working.
	firstLocalPort = 16000
	localPorts     = 4000
)

// storedKubeconfig reads the kubeconfig in a Devenv's Secret, and returns only its address, certificates and token.
// Other users may be able to write the Secret, and a full kubeconfig could run programs on this machine.
func storedKubeconfig(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	env *v1alpha1.Devenv,
	key string,
) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	if env.Status.KubeconfigRef == nil {
		fresh, err := s.AwaitTarget(ctx, c, env, remote.BootTimeout, func(target v1alpha1.Sleepable) (bool, error) {
			_, failure := power.Running(target)
			return target.(*v1alpha1.Devenv).Status.KubeconfigRef != nil, cmp.Or(failure, remote.CheckNotStopped(target))
		})
		env = fresh.(*v1alpha1.Devenv)
		if err != nil {
			return nil, nil, err
		}
	}
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: string(env.Status.KubeconfigRef.Name)}, &secret); err != nil {
		return nil, nil, err
	}
	if stored, err := clientcmd.Load(secret.Data[key]); err == nil && stored.Contexts[stored.CurrentContext] != nil {
		current := stored.Contexts[stored.CurrentContext]
		cluster := stored.Clusters[current.Cluster]
		user := stored.AuthInfos[current.AuthInfo]
		if cluster != nil && user != nil {
			return &clientcmdapi.Cluster{Server: cluster.Server, CertificateAuthorityData: cluster.CertificateAuthorityData},
				&clientcmdapi.AuthInfo{
					ClientCertificateData: user.ClientCertificateData,
					ClientKeyData:         user.ClientKeyData,
					Token:                 user.Token,
				}, nil
		}
	}
	return nil, nil, fmt.Errorf("the Secret %s has no kubeconfig under the key %s; the key tailnet needs integrations.tailscale",
		secret.Name, key)
}

// kubeconfigFor returns a kubeconfig for env. For a hosted Devenv it points at address, and uses this program as the
// exec plugin that wakes the Devenv and supplies the credentials.
func kubeconfigFor(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	env *v1alpha1.Devenv,
	key, address string,
	tunnelled bool,
) ([]byte, error) {
	cluster, user, err := storedKubeconfig(ctx, s, c, env, key)
	if err != nil {
		return nil, err
	}
	if env.Spec.Provider == v1alpha1.ProviderHosted && key == v1alpha1.KubeconfigKey {
		plugin, err := s.SelfWithSameCluster(
			"devenv", "credential", "-n", env.Namespace, env.Name, address, fmt.Sprint("--tunnel=", tunnelled))
		if err != nil {
			return nil, err
		}
		plugin.APIVersion = credentialVersion
		plugin.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
		plugin.InstallHint = "make this kubeconfig again, with: dormouse devenv kubeconfig"
		cluster.Server = "https://" + address
		cluster.TLSServerName = link.ServerName
		user = &clientcmdapi.AuthInfo{Exec: plugin}
	}
	name := env.Name + "." + env.Namespace
	return kube.Kubeconfig(name, cluster, name, user)
}

// PersistentKubeconfig returns a kubeconfig that stays valid after this command exits. If neither address nor port is
// given, it uses the Devenv's load balancer. If there is none, it tunnels through a local port that is derived from the
// Devenv's name.
func PersistentKubeconfig(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	env *v1alpha1.Devenv,
	key, address string,
	port uint16,
) ([]byte, error) {
	if address == "" && port == 0 && env.Status.IPAddress != "" {
		address = net.JoinHostPort(env.Status.IPAddress, fmt.Sprint(apiServicePort))
	}
	local := cmp.Or(uint32(port), firstLocalPort+crc32.ChecksumIEEE([]byte(c.Config.Host+"/"+env.Namespace+"/"+env.Name))%localPorts)
	return kubeconfigFor(ctx, s, c, env, key, cmp.Or(address, fmt.Sprint("127.0.0.1:", local)), address == "")
}

func kubeconfigCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "kubeconfig NAME", Short: "Print a kubeconfig with which kubectl wakes a cluster, and waits for it",
		Long: "Print a kubeconfig with which kubectl wakes a cluster, and waits for it.\n\n" +
			"It uses the cluster's load balancer, if that has an address. Otherwise it starts\n" +
			"dormouse connect in the background, whenever that is needed.",
		Example: "  dormouse devenv kubeconfig mine > mine.yaml\n  kubectl --kubeconfig mine.yaml get pods",
	}
	address := cmd.Flags().String("address", "", "reach it at this HOST:PORT, such as a node port")
	port := cmd.Flags().Uint16("local-port", 0, "reach it through dormouse connect, on this port")
	tailnet := cmd.Flags().Bool("tailnet", false, "reach it through its Tailscale operator, which does not wake it")
	cmd.MarkFlagsMutuallyExclusive("address", "local-port", "tailnet")
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Devenv, _ []string) error {
		key := v1alpha1.KubeconfigKey
		if *tailnet {
			key = v1alpha1.TailnetKubeconfigKey
		}
		text, err := PersistentKubeconfig(ctx, s, c, env, key, *address, *port)
		_, _ = s.Out.Write(text)
		return err
	})
}
