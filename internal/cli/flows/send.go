package flows

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func flowSendCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "send FLOW",
		Short:   "Start a run in the cluster",
		Args:    command.Arguments(1, 1),
		Example: `  dormouse flow send nightly --data '{"branch": "main"}'`,
	}
	var choice signalChoice
	choice.addFlags(cmd)
	output := command.FormatFlag(cmd)
	waits := cmd.Flags().Bool("wait", true, "wait until the run has ended or, in a durable flow, is stored")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return withFlow(s, cmd, func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, _ []string) error {
		node, port, message, err := choice.resolve(flow)
		if err != nil {
			return err
		} else if node == "" {
			return noSignalNode(flow)
		}
		signal, err := c.Signal(ctx, flow, node, port, message)
		if err != nil {
			return err
		}
		result := "flowsignal/" + signal.Name + " created"
		if *waits {
			err := s.Await(ctx, *timeout, func(ctx context.Context) (string, error) { return signalPending(ctx, c, signal) })
			if err != nil {
				return err
			}
			result = "run " + signal.Status.RunID + " succeeded"
			if flow.Spec.Durable {
				result = "run " + signal.Status.RunID + " is stored"
			}
		}
		if *output != "" {
			return output.Print(s.Out, command.Printable(signal))
		}
		fmt.Fprintln(s.Out, result)
		return nil
	})
}

func signalPending(ctx context.Context, c *command.Cluster, signal *v1alpha1.FlowSignal) (string, error) {
	if err := c.Get(ctx, client.ObjectKeyFromObject(signal), signal); err != nil {
		return "", err
	}
	switch ready := meta.FindStatusCondition(signal.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
		flow, err := getFlow(ctx, c, signal.Spec.Flow)
		message := command.NotSeen
		if flowReady := meta.FindStatusCondition(flow.Status.Conditions, v1alpha1.ConditionReady); flowReady != nil {
			message = flowReady.Message
		}
		return "waiting for the flow: " + message, err
	case !signal.Finished():
		return ready.Message, nil
	case ready.Status != metav1.ConditionTrue:
		return "", fmt.Errorf("run %s failed: %s", signal.Status.RunID, health.Plain(ready.Message))
	}
	return "", nil
}
