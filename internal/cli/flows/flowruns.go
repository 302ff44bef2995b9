package flows

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// recentRuns lists the flow's runs from all replicas of its module. If a replica fails but there are runs to show, it
// prints a warning instead of failing.
func recentRuns(ctx context.Context, s *command.Session, c *command.Cluster, flow *v1alpha1.Flow) (*module.Runs, []trace.Run, error) {
	source, err := module.RunsOf(ctx, c.Config, c, flow)
	if err != nil {
		return nil, nil, err
	}
	recent, err := source.List(ctx)
	if err != nil && len(recent.Runs) > 0 {
		fmt.Fprintln(s.Err, "warning: some runs may be missing:", health.Plain(err.Error()))
		err = nil
	}
	return source, recent.Runs, err
}

// findRun returns the only run whose ID starts with id, or the latest run if id is empty.
func findRun(flow *v1alpha1.Flow, runs []trace.Run, id string) (trace.Run, error) {
	runs = slices.DeleteFunc(slices.Clone(runs), func(run trace.Run) bool { return !strings.HasPrefix(run.ID, id) })
	switch {
	case len(runs) == 0:
		return trace.Run{}, fmt.Errorf("the flow %s has no such recent run; to see those it has, run: dormouse flow runs %[1]s", flow.Name)
	case len(runs) > 1 && id != "":
		return trace.Run{}, fmt.Errorf("%d runs start with %s; give more of the id", len(runs), id)
	}
	return runs[len(runs)-1], nil
}

func stateInWords(state trace.State) string {
	if state == trace.SucceededAfterRetry {
		return "Succeeded after retry"
	}
	return string(state)
}

func flowRunsCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runs FLOW",
		Short: "List a flow's recent runs, and its durable ones that have failed",
		Args:  command.Arguments(1, 1),
	}
	output := command.FormatFlag(cmd)
	onlyFailed := cmd.Flags().Bool("failed", false, "list only those that failed")
	return withFlow(s, cmd, func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, _ []string) error {
		_, runs, err := recentRuns(ctx, s, c, flow)
		if err != nil {
			return err
		}
		runs = slices.DeleteFunc(runs, func(run trace.Run) bool { return *onlyFailed && len(run.Failures) == 0 })
		if *output != "" {
			return output.Print(s.Out, map[string][]trace.Run{"runs": runs})
		}
		rows := [][]string{{"", "RUN", "TRIGGER", "STARTED", "TOOK", "STEPS", "RESULT", "WHY"}}
		for _, run := range runs {
			result, why := stateInWords(run.State), ""
			if len(run.Failures) > 0 {
				why = run.Failures[0].Error()
			}
			if run.Stored > 0 {
				result = "Failed, can be retried"
			}
			rows = append(rows, []string{
				"",
				run.ID,
				run.Trigger.String(),
				command.Ago(&metav1.Time{Time: run.Start}),
				command.Took(run.Start, run.End),
				strconv.Itoa(len(run.Spans)),
				result,
				why,
			})
		}
		return s.PrintListing(c, rows, false)
	})
}

func flowTraceCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "trace FLOW [RUN]", Short: "Show the steps of a run, by default the latest", Args: command.Arguments(1, 2),
		Example: "  dormouse flow trace nightly --capture 10m   # from now on, keep the messages too\n  dormouse flow trace nightly",
	}
	output := command.FormatFlag(cmd)
	capture := cmd.Flags().Duration("capture", 0, "create a FlowTracker, so that traces have the messages for this long")
	return withFlow(s, cmd, func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, rest []string) error {
		if *capture != 0 {
			tracker, err := c.Capture(ctx, flow, *capture)
			if err != nil {
				return err
			}
			fmt.Fprintf(s.Out, "flowtracker/%s captures messages for %s\n", tracker.Name, capture)
			return nil
		}
		_, runs, err := recentRuns(ctx, s, c, flow)
		if err != nil {
			return err
		}
		run, err := findRun(flow, runs, strings.Join(rest, ""))
		if err != nil {
			return err
		} else if *output != "" {
			return output.Print(s.Out, run)
		}
		fmt.Fprintf(s.Out, "run %s, %s: %s\n", run.ID, command.Ago(&metav1.Time{Time: run.Start}), stateInWords(run.State))
		for _, failure := range run.Failures {
			fmt.Fprintln(s.Out, "failed at", health.Plain(failure.Error()))
		}
		return command.PrintRows(s.Out, spanRows(run))
	})
}

func spanRows(run trace.Run) [][]string {
	const deepest = 16
	rows := [][]string{{"STEP", "AT", "TOOK", "ATTEMPTS", "ERROR", "MESSAGE"}}
	depths := map[string]int{}
	for _, span := range run.Spans {
		depths[span.ID] = min(depths[span.Parent], deepest) + 1
		rows = append(rows, []string{
			strings.Repeat(" ", depths[span.ID]-1) + span.Node + ":" + span.Port,
			command.Took(run.Start, span.Start),
			command.Took(span.Start, span.End),
			strconv.Itoa(span.Attempts), span.Error, health.ClipTo(span.Payload.Text(), 200),
		})
	}
	return rows
}

func flowRetryCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry FLOW [RUN...]",
		Short: "Run the failed steps of durable runs again, on the flow as it is now",
		Args:  command.Arguments(1, -1),
	}
	all := cmd.Flags().Bool("all", false, "retry every failed run")
	return withFlow(s, cmd, func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, ids []string) error {
		if !flow.Spec.Durable {
			return fmt.Errorf("the flow %s is not durable, so it keeps no steps; start a new run with: dormouse flow send %[1]s", flow.Name)
		} else if *all == (len(ids) > 0) {
			return fmt.Errorf("name the runs, or pass --all; to see them, run: dormouse flow runs %s --failed", flow.Name)
		}
		release, err := c.WakeFlows(ctx, flow.Namespace, "a retry")
		if err != nil {
			return err
		}
		defer release()
		source, runs, err := recentRuns(ctx, s, c, flow)
		if err != nil {
			return err
		}
		for _, run := range runs {
			if *all && run.Stored > 0 {
				ids = append(ids, run.ID)
			}
		}
		for _, id := range ids {
			run, err := findRun(flow, runs, id)
			if err != nil {
				return err
			}
			count, err := source.Retry(ctx, run.ID)
			if err != nil {
				return err
			} else if count == 0 {
				return fmt.Errorf("run %s has no failed step in the store", run.ID)
			}
			fmt.Fprintf(s.Out, "run %s: %s queued again\n", run.ID, health.Count(count, "step"))
		}
		return nil
	})
}
