package objects

import (
	"context"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/machines"
)

// LogsCommand returns "dormouse logs".
func LogsCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print the logs of something's pods, or a machine's serial output, without waking it"}
	options := command.LogFlags(cmd)
	return s.WithTarget(cmd, 0, func(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, _ []string) error {
		target, err := c.FrontOf(ctx, target)
		if err != nil {
			return err
		}
		if instance, ok := target.(*v1alpha1.Instance); ok {
			return machines.PrintSerial(ctx, s, c, instance, options())
		}
		return c.CopyLogsOf(ctx, s.Out, target, options())
	})
}
