package servers

import (
	"context"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/node"
)

func nodeAgentCommand(s *command.Session) *cobra.Command {
	return serverCommand(s, "node-agent", "Report who uses the pods of one node, and make them doze (the chart does this)",
		func(ctx context.Context, c *command.Cluster, namespace string) error {
			return node.Run(ctx, c.Config, namespace)
		})
}
