package machines

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// VMCommand returns "dormouse vm" and its subcommands.
func VMCommand(s *command.Session) *cobra.Command {
	cmd := command.Group("vm", "Make virtual machines, log in to them, and snapshot, clone and move them")
	cmd.AddCommand(createCommand(s), sshCommand(s), sshConfigCommand(s), serialCommand(s), restartCommand(s),
		snapshotCommand(s), snapshotsCommand(s), deleteSnapshotCommand(s), cloneCommand(s), restoreCommand(s),
		moveCommand(s), rootExportCommand(s))
	return cmd
}

func restartCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "restart NAME", Short: "Shut a machine's guest down, and boot it again from its disks"}
	waits := cmd.Flags().Bool("wait", true, "wait until it has been booted")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, _ []string) error {
		if err := remote.CheckNotStopped(instance); err != nil {
			return err
		}
		wasStuck := health.ConditionsOf(instance).StillStalled(v1alpha1.ReasonMemoryNotLoadable) != nil
		token := time.Now().UTC().Format(time.RFC3339Nano)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.AnnotationRestart, token)
		if err := c.Patch(ctx, instance, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
		if !*waits {
			fmt.Fprintln(s.Out, power.NameOf(instance)+": restart requested; if it sleeps, that follows its next wake")
			return nil
		}
		release := c.KeepAwake(ctx, instance, "restart")
		defer release()
		restarted, err := s.AwaitTarget(ctx, c, instance, *timeout, func(target v1alpha1.Sleepable) (bool, error) {
			host := target.(*v1alpha1.Instance).Status.Host
			done, err := power.Running(target)
			if err != nil && host != nil && (host.Problem == nil || host.Problem.Reason == v1alpha1.ReasonMemoryNotLoadable) && wasStuck {
				// That is the failure which this restart ends.
				return false, nil
			}
			return done && host != nil && host.BootToken == token, err
		})
		if err == nil {
			fmt.Fprintln(s.Out, power.NameOf(restarted), "restarted")
		}
		return err
	})
}
