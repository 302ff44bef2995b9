package machines

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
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
		if err := s.Await(ctx, *timeout, func(ctx context.Context) (string, error) { return drainPending(ctx, c, args[0]) }); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "fleet/%s drained; to let its guests go on, run: dormouse fleet uncordon %[1]s\n", args[0])
		return nil
	})
}

// drainPending describes what a drain is still waiting for, or returns "" if it has finished.
func drainPending(ctx context.Context, c *command.Cluster, name string) (string, error) {
	var fleet v1alpha1.Fleet
	var instances v1alpha1.InstanceList
	if err := c.Get(ctx, client.ObjectKey{Name: name}, &fleet); err != nil {
		return "", err
	}
	if err := c.List(ctx, &instances, client.MatchingFields{"status.fleet": name}); err != nil {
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
