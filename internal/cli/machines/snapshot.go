package machines

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/snapshots"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func snapshotCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "snapshot NAME SNAPSHOT",
		Short:   "Keep a machine's memory and disks as they are now, whether it runs or sleeps",
		Example: "  dormouse vm snapshot dev before-upgrade",
	}
	timeout := command.WaitFlags(cmd)
	command.WithKind(s, cmd, 2, 2, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		started := time.Now()
		snapshot, err := snapshots.Take(ctx, c, instance, args[1])
		if err != nil {
			return err
		}
		if timeout() == 0 {
			fmt.Fprintf(s.Out, "%s/%s requested\n", instance.Name, args[1])
			return nil
		}
		if err := awaitTaken(ctx, s, c, snapshot, timeout()); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "%s/%s taken: %s (%s)\n",
			instance.Name, args[1], health.Plain(snapshots.Ready(snapshot).Message), command.Seconds(time.Since(started)))
		return nil
	})
	return cmd
}

// awaitTaken deletes a Snapshot that cannot be taken now, since one from some later time is not what was asked for.
func awaitTaken(ctx context.Context, s *command.Session, c *command.Cluster, snapshot *v1alpha1.Snapshot, timeout time.Duration) error {
	return s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		fresh := &v1alpha1.Snapshot{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(snapshot), fresh); err != nil {
			return "", err
		}
		*snapshot = *fresh
		switch ready := snapshots.Ready(snapshot); {
		case ready.Status == metav1.ConditionTrue:
			return "", nil
		case isStalled(snapshot), ready.Reason == v1alpha1.ReasonQuotaExceeded, ready.Reason == v1alpha1.ReasonNoRoom:
			return "", errors.Join(errors.New("no snapshot was taken: "+health.Plain(ready.Message)), c.Delete(ctx, snapshot))
		default:
			return ready.Message, nil
		}
	})
}

func isStalled(object v1alpha1.Object) bool {
	return meta.IsStatusConditionTrue(object.GetCommonStatus().Conditions, v1alpha1.ConditionStalled)
}

func snapshotsCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "snapshots [NAME]", Short: "List the snapshots of a machine, or of all"}
	s.WithCluster(cmd, 0, func(ctx context.Context, c *command.Cluster, args []string) error {
		all, err := snapshots.List(ctx, c, c.Namespace, strings.Join(args, ""))
		if err != nil {
			return err
		}
		rows := [][]string{{"SNAPSHOT", "TAKEN", "FLEET", "HOLDS"}}
		for i := range all {
			snapshot := &all[i]
			rows = append(rows, []string{
				string(snapshot.Spec.InstanceRef.Name) + "/" + snapshots.ShortName(snapshot),
				command.Ago(snapshot.Status.TakenAt),
				snapshot.Status.Fleet,
				health.Plain(snapshots.Ready(snapshot).Message),
			})
		}
		return command.PrintRows(s.Out, rows)
	})
	cmd.Args = command.Arguments(0, 1)
	return cmd
}

// findSnapshot resolves an argument of the form NAME/SNAPSHOT.
func findSnapshot(ctx context.Context, c *command.Cluster, argument string) (*v1alpha1.Snapshot, error) {
	machine, name, _ := strings.Cut(argument, "/")
	if machine == "" || name == "" {
		return nil, fmt.Errorf("%q names no snapshot; write NAME/SNAPSHOT, as dormouse vm snapshots lists them", argument)
	}
	return snapshots.Find(ctx, c, c.Namespace, machine, name)
}

func deleteSnapshotCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "delete-snapshot NAME/SNAPSHOT", Short: "Delete a snapshot; its clones are not harmed"}
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		snapshot, err := findSnapshot(ctx, c, args[0])
		if err != nil {
			return err
		}
		if err := c.Delete(ctx, snapshot); err != nil {
			return err
		}
		fmt.Fprintln(s.Out, args[0], "deleted")
		return nil
	})
}

func cloneCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "clone NAME/SNAPSHOT CLONE",
		Short:   "Make a new machine from a snapshot, with an identity of its own",
		Example: "  dormouse vm clone dev/before-upgrade copy",
	}
	ttl := cmd.Flags().String("ttl", "", ttlUsage)
	keyFiles := cmd.Flags().StringArray("ssh-key", nil, keysUsage)
	timeout := command.WaitFlags(cmd)
	return s.WithCluster(cmd, 2, func(ctx context.Context, c *command.Cluster, args []string) error {
		snapshot, err := findSnapshot(ctx, c, args[0])
		if err != nil {
			return err
		}
		clone, err := snapshots.CloneOf(snapshot, args[1])
		if err != nil {
			return err
		}
		clone.Spec.TTL = v1alpha1.Lifetime(*ttl)
		clone.Spec.SSHKeys, err = publicKeys(ctx, *keyFiles)
		if err != nil {
			return err
		}
		if err := c.Create(ctx, clone); err != nil {
			return err
		}
		return s.AwaitReady(ctx, c, clone, timeout())
	})
}

func restoreCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "restore NAME SNAPSHOT",
		Short:   "Take a machine and its Disks back to a snapshot; what it has done since is lost",
		Example: "  dormouse vm restore dev before-upgrade",
	}
	timeout := command.WaitFlags(cmd)
	command.WithKind(s, cmd, 2, 2, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		name := strings.TrimPrefix(args[1], instance.Name+"/")
		snapshot, err := snapshots.Find(ctx, c, instance.Namespace, instance.Name, name)
		if err != nil {
			return err
		}
		sequence, err := snapshots.Restore(ctx, c, instance, snapshot)
		if err != nil {
			return err
		}
		if timeout() == 0 {
			fmt.Fprintln(s.Out, power.NameOf(instance)+": restore requested")
			return nil
		}
		_, err = s.AwaitTarget(ctx, c, instance, timeout(), func(target v1alpha1.Sleepable) (bool, error) {
			return isRestored(ctx, c, target.(*v1alpha1.Instance), sequence)
		})
		if err == nil {
			fmt.Fprintln(s.Out, power.NameOf(instance), "restored to", name)
		}
		return err
	})
	return cmd
}

// isRestored withdraws a restore that has been refused, so that the machine does not go on reporting it.
func isRestored(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, sequence int64) (bool, error) {
	request, refused, host := instance.Spec.Restore, instance.Status.RefusedRestore, instance.Status.Host
	switch {
	case request == nil || request.RequestedAt.Unix() != sequence:
		return false, errors.New("someone else has withdrawn this restore, or asked for another; see spec.restore")
	case host != nil && host.Restored >= sequence:
		return host.State != v1alpha1.HostStarting || host.Problem != nil, nil
	case refused != nil && refused.RequestedAt.Unix() == sequence:
		withdraw := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"restore":null}}`))
		return false, errors.Join(errors.New(refused.Message), c.Patch(ctx, instance, withdraw))
	}
	return false, nil
}
