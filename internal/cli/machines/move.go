package machines

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func moveCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move NAME FLEET",
		Short: "Move a machine to another host, with its memory, its Disks and its snapshots",
		Long: "Move a machine to another host, with its memory, its Disks and its snapshots.\n\n" +
			"A machine that runs is hibernated meanwhile. It stays pinned to its new host, by spec.fleetRef,\n" +
			"if it was pinned before, or if this command does not wait for the move to end.",
	}
	timeout := command.WaitFlags(cmd)
	command.WithKind(s, cmd, 2, 2, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		fleet := args[1]
		before := instance.Spec.FleetRef
		if err := pin(ctx, c, instance, &v1alpha1.NameRef{Name: v1alpha1.ObjectName(fleet)}); err != nil {
			return err
		}
		if timeout() == 0 {
			fmt.Fprintln(s.Out, power.NameOf(instance)+": move requested")
			return nil
		}
		var refusal error
		_, err := s.AwaitTarget(ctx, c, instance, timeout(), func(target v1alpha1.Sleepable) (bool, error) {
			status := &target.(*v1alpha1.Instance).Status
			moving := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionMoving)
			if status.Fleet != fleet && moving != nil && moving.Status == metav1.ConditionFalse {
				refusal = errors.New(health.Plain(moving.Message))
			}
			return refusal != nil || status.Fleet == fleet && status.Move == nil, nil
		})
		if err != nil {
			return err
		}
		if refusal != nil || before == nil {
			err = pin(ctx, c, instance, before)
		}
		if err := errors.Join(refusal, err); err != nil {
			return err
		}
		fmt.Fprintln(s.Out, power.NameOf(instance), "is on", fleet)
		return nil
	})
	return cmd
}

func pin(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, fleet *v1alpha1.NameRef) error {
	patch := client.MergeFrom(instance.DeepCopy())
	instance.Spec.FleetRef = fleet
	return c.Patch(ctx, instance, patch)
}
