package flows

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
)

// Command returns "dormouse flow" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("flow", "Run flows, and look into their runs")
	cmd.AddCommand(
		flowRunCommand(s),
		flowSendCommand(s),
		flowRunsCommand(s),
		flowTraceCommand(s),
		flowRetryCommand(s),
		flowComponentsCommand(s),
		flowExportCommand(s),
	)
	return cmd
}

// withFlow sets up cmd to look up the Flow that its first argument names, and call run with the remaining arguments.
func withFlow(
	s *command.Session,
	cmd *cobra.Command,
	run func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, rest []string) error,
) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		flow, err := getFlow(cmd.Context(), c, args[0])
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, flow, args[1:])
	}
	return cmd
}

func getFlow(ctx context.Context, c *command.Cluster, name string) (*v1alpha1.Flow, error) {
	flow := &v1alpha1.Flow{}
	err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: strings.TrimPrefix(name, "flow/")}, flow)
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no flow %s in namespace %s; to see those there are, run: kubectl get flows", name, c.Namespace)
	}
	return flow, err
}
