package servers

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
)

// bypassCommand is the chart's pre-delete hook.
func bypassCommand(s *command.Session) *cobra.Command {
	var timeout time.Duration
	cmd := serverCommand(s, "bypass", "Wake everything, and take the gateway out of its path",
		func(ctx context.Context, c *command.Cluster, namespace string) error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return install.Bypass(ctx, c, namespace)
		})
	cmd.Flags().DurationVar(&timeout, "timeout", 4*time.Minute, "how long to wait before turning sleep on again")
	cmd.Hidden = true
	return cmd
}

// removeFinalizersCommand is the chart's post-delete hook.
func removeFinalizersCommand(s *command.Session) *cobra.Command {
	cmd := serverCommand(s, "remove-finalizers", "Let objects be deleted while there is no controller",
		func(ctx context.Context, c *command.Cluster, _ string) error {
			if err := install.RemoveFinalizers(ctx, c); err != nil {
				return err
			}
			return install.RemoveCompanions(ctx, c)
		})
	cmd.Hidden = true
	return cmd
}
