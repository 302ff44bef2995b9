package setup

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/version"
)

type versions struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// ClusterImage is the controller's image, if there is one and the user may see it.
	ClusterImage string `json:"clusterImage,omitempty"`
}

// VersionCommand returns "dormouse version".
func VersionCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version, and the image that the cluster runs",
		Args:  command.Arguments(0, 0),
	}
	output := command.FormatFlag(cmd)
	clientOnly := cmd.Flags().Bool("client", false, "do not ask the cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found := versions{Version: version.String(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
		const timeout = 3 * time.Second
		if *s.Flags.Timeout == "0" {
			*s.Flags.Timeout = timeout.String()
		}
		if c, err := s.Connect(); err == nil && !*clientOnly {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			if controller := command.FindController(ctx, c); controller != nil {
				found.ClusterImage = controller.Spec.Template.Spec.Containers[0].Image
			}
		}
		if *output != "" {
			return output.Print(s.Out, found)
		}
		fmt.Fprintf(s.Out, "dormouse %s (%s, %s)\n", found.Version, found.Go, found.Platform)
		if found.ClusterImage != "" {
			fmt.Fprintln(s.Out, "cluster:", found.ClusterImage)
		}
		return nil
	}
	return cmd
}
