package setup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
)

// UninstallCommand returns "dormouse uninstall".
func UninstallCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove Dormouse, and leave every workload running and reachable",
		Long: "Remove Dormouse. Everything that sleeps is woken first, and its Service is made an ordinary one.\n" +
			"CRDs, their objects, workloads and volumes all stay.",
		Args: command.Arguments(0, 0),
	}
	force := cmd.Flags().Bool("force", false, "wake nothing first; what sleeps stays unreachable until Dormouse is installed again")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		release := Release(cmd.Context(), s, c, *timeout)
		removed := make(chan error, 1)
		go func() { removed <- release.Uninstall(cmd.Context(), *force) }()
		err = s.Await(cmd.Context(), *timeout+time.Minute, func(ctx context.Context) (string, error) {
			select {
			case err := <-removed:
				return "", err
			default:
				return "waking what sleeps, then removing Dormouse", ctx.Err()
			}
		})
		switch {
		case errors.Is(err, install.ErrNotInstalled):
			fmt.Fprintf(s.Out, "dormouse is not installed in namespace %s\n", release.Namespace)
		case err != nil:
			return fmt.Errorf("%w\nsee why with: kubectl logs -n %s job/dormouse-uninstall; or pass --force to remove it anyway",
				err, release.Namespace)
		default:
			fmt.Fprintln(s.Out, "dormouse uninstalled; CRDs, workloads and volumes were kept")
		}
		// Remove the finalizers here too, because no hook runs after --force or when Helm did not install Dormouse. If
		// there was no release and a controller still exists, it needs them.
		if err != nil && command.FindController(cmd.Context(), c) != nil {
			return nil
		}
		return install.RemoveFinalizers(cmd.Context(), c)
	}
	return cmd
}
