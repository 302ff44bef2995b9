package cli

import (
	"context"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func (s *session) logsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print the logs of something's pods, or a machine's serial output, without waking it"}
	options := logFlags(cmd)
	return s.targetCommand(cmd, 0, func(ctx context.Context, c *cluster, target v1alpha1.Sleeper, _ []string) error {
		target, err := c.frontOf(ctx, target)
		if err != nil {
			return err
		}
		if instance, ok := target.(*v1alpha1.Instance); ok {
			return s.printSerial(ctx, c, instance, options())
		}
		return c.CopyLogsOf(ctx, s.out, target, options())
	})
}
