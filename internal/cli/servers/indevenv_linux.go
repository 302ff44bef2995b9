package servers

import (
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/host/worker"
)

// inDevenvCommand groups the commands that run in a hosted Devenv's pods and workers.
func inDevenvCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "in-devenv", Hidden: true}
	server := map[string]string{ServerAnnotation: "true"}
	cmd.AddCommand(
		&cobra.Command{
			Use:         "link KEYS SOCKET",
			Args:        command.Arguments(2, 2),
			Annotations: server,
			RunE: func(cmd *cobra.Command, args []string) error {
				return link.RunControlPlane(cmd.Context(), args[0], args[1])
			},
		},
		&cobra.Command{
			Use:  "worker",
			Args: command.Arguments(0, 0),
			RunE: func(cmd *cobra.Command, _ []string) error { return worker.Run(cmd.Context()) },
		},
	)
	return cmd
}
