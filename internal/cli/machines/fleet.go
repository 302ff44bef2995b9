package machines

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/drain"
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
		edit("uncordon NAME", "End a cordon or a drain", `{"unschedulable":null,"drain":null,"empty":null}`, "uncordoned"))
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
	empty := cmd.Flags().Bool("empty", false, "move its machines, Disks and snapshots to other hosts instead, so that it can be removed")
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		spec, result := `{"drain":true}`, "drained; to let its guests go on"
		if *empty {
			spec, result = `{"empty":true}`, "is empty; to use it again"
		}
		if err := editFleet(ctx, c, args[0], spec); err != nil {
			return err
		}
		if err := s.Await(ctx, *timeout, func(ctx context.Context) (string, error) { return drain.Pending(ctx, c, args[0]) }); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "fleet/%s %s, run: dormouse fleet uncordon %[1]s\n", args[0], result)
		return nil
	})
}
