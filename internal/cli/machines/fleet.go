package machines

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/setup"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// FleetCommand returns "dormouse fleet" and its subcommands.
func FleetCommand(s *command.Session) *cobra.Command {
	edit := func(use, short, spec, result string) *cobra.Command {
		return s.WithCluster(&cobra.Command{Use: use, Short: short}, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
			if err := editFleet(ctx, c, args[0], spec); err != nil {
				return err
			}
			fmt.Fprintln(s.Out, "fleet/"+args[0], result)
			return nil
		})
	}
	cmd := command.Group("fleet", "Add hosts of virtual machines, and take them out of service")
	cmd.AddCommand(joinCommand(s), drainCommand(s),
		edit("cordon NAME", "Keep new machines off a host", `{"unschedulable":true}`, "cordoned"),
		edit("uncordon NAME", "End a cordon or a drain", `{"unschedulable":null,"drain":null}`, "uncordoned"))
	return cmd
}

func editFleet(ctx context.Context, c *command.Cluster, name, spec string) error {
	return c.Patch(
		ctx,
		&v1alpha1.Fleet{ObjectMeta: metav1.ObjectMeta{Name: name}},
		client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`)),
	)
}

func drainCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "drain NAME", Short: "Hibernate a host's guests, and let none wake, so that it can be restarted"}
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait")
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		if err := editFleet(ctx, c, args[0], `{"drain":true}`); err != nil {
			return err
		}
		if err := s.Await(ctx, *timeout, func(ctx context.Context) (string, error) { return undrained(ctx, c, args[0]) }); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "fleet/%s drained; to let its guests go on, run: dormouse fleet uncordon %[1]s\n", args[0])
		return nil
	})
}

// undrained describes what a drain is still waiting for, or returns "" if it has finished.
func undrained(ctx context.Context, c *command.Cluster, name string) (string, error) {
	var fleet v1alpha1.Fleet
	var instances v1alpha1.InstanceList
	err := errors.Join(
		c.Get(ctx, client.ObjectKey{Name: name}, &fleet),
		c.List(ctx, &instances, client.MatchingFields{"status.fleet": name}),
	)
	if err != nil {
		return "", err
	}
	if fleet.Status.State == v1alpha1.FleetDrained && fleet.Status.ObservedGeneration == fleet.Generation {
		return "", nil
	}
	ready := meta.FindStatusCondition(fleet.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue {
		return ready.Message, nil
	}
	var running []string
	for _, instance := range instances.Items {
		if host := instance.Status.Host; host != nil && host.State != v1alpha1.HostHibernated && host.State != v1alpha1.HostStopped {
			running = append(running, instance.Namespace+"/"+instance.Name)
			if host.Problem != nil {
				running[len(running)-1] += " (" + host.Problem.Message + ")"
			}
		}
	}
	slices.Sort(running)
	return "hibernating " + health.Some(running), nil
}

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
