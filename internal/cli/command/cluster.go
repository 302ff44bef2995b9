package command

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Cluster is the cluster and the namespace that kubectl's flags select.
type Cluster struct {
	*remote.Cluster
	Namespace string
}

// Connect returns a client for the cluster and namespace that the kubeconfig and kubectl's flags select.
func (s *Session) Connect() (*Cluster, error) {
	config, err := s.Flags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	namespace, _, err := s.Flags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, err
	}
	api, err := client.New(config, client.Options{Scheme: kube.Scheme()})
	if err != nil {
		return nil, err
	}
	return &Cluster{
		Cluster:   &remote.Cluster{Client: client.WithFieldOwner(api, "dormouse-cli"), Config: config, Progress: s.Err},
		Namespace: namespace,
	}, nil
}

// WithCluster sets up cmd to take exactly count arguments, connect to the cluster, and call run.
func (s *Session) WithCluster(
	cmd *cobra.Command,
	count int,
	run func(ctx context.Context, c *Cluster, args []string) error,
) *cobra.Command {
	cmd.Args = Arguments(count, count)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
	return cmd
}

// Scope returns the list option for the selected namespace, or for all namespaces.
func (c *Cluster) Scope(allNamespaces bool) client.InNamespace {
	if allNamespaces {
		return ""
	}
	return client.InNamespace(c.Namespace)
}

// Explain adds a remedy to the two errors that any command can meet: Dormouse is not installed, or no cluster answers.
func Explain(err error) error {
	dial, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case meta.IsNoMatchError(err) && strings.Contains(err.Error(), v1alpha1.GroupVersion.Group):
		return errors.New("this cluster does not have Dormouse; run: dormouse install")
	case clientcmd.IsEmptyConfig(err) || unreachable && dial.Op == "dial" && strings.Contains(err.Error(), "/api"):
		return fmt.Errorf("no cluster answers: %w\nset KUBECONFIG or --kubeconfig, or start a local cluster with: dormouse up", err)
	}
	return err
}

// FindController returns the controller's Deployment from whichever namespace has it. It returns nil if there is none,
// or if Deployments cannot be listed.
func FindController(ctx context.Context, c *Cluster) *appsv1.Deployment {
	var found appsv1.DeploymentList
	ours := client.MatchingLabels{"app.kubernetes.io/name": "dormouse", "app.kubernetes.io/component": "controller"}
	if c.List(ctx, &found, ours) != nil || len(found.Items) == 0 {
		return nil
	}
	return &found.Items[0]
}
