package android

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// TaskCommand returns "dormouse task" and its subcommands.
func TaskCommand(s *command.Session) *cobra.Command {
	cmd := command.Group("task", "List, describe, run and read the logs of tasks on Android devices")
	cmd.Aliases = []string{"tasks"}
	cmd.AddCommand(taskListCommand(s), taskDescribeCommand(s), taskTriggerCommand(s), taskLogsCommand(s))
	return cmd
}

// oneTaskCommand sets up cmd to look up the task that its only argument names, and call run with it.
func oneTaskCommand(
	s *command.Session,
	cmd *cobra.Command,
	run func(ctx context.Context, c *command.Cluster, task *v1alpha1.RedroidTask) error,
) *cobra.Command {
	cmd.Args = command.Arguments(1, 1)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		c, err := s.Connect()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var tasks v1alpha1.RedroidTaskList
		if err := c.List(cmd.Context(), &tasks, client.InNamespace(c.Namespace)); err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for _, task := range tasks.Items {
			names = append(names, task.Name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		var task v1alpha1.RedroidTask
		err = c.Get(cmd.Context(), client.ObjectKey{Namespace: c.Namespace, Name: strings.TrimPrefix(args[0], "task/")}, &task)
		if apierrors.IsNotFound(err) {
			return fmt.Errorf("namespace %s has no task called %s; to see what there is, run: dormouse task list -A", c.Namespace, args[0])
		} else if err != nil {
			return err
		}
		return run(cmd.Context(), c, &task)
	}
	return cmd
}

func taskListCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls", "get"}, Short: "List tasks", Args: command.Arguments(0, 0)}
	output := command.FormatFlag(cmd)
	allNamespaces := cmd.Flags().BoolP("all-namespaces", "A", false, "list every namespace")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		var list v1alpha1.RedroidTaskList
		if err := c.List(cmd.Context(), &list, c.Scope(*allNamespaces)); err != nil {
			return err
		}
		var tasks []*v1alpha1.RedroidTask
		rows := [][]string{{"NAMESPACE", "NAME", "SCHEDULE", "DEVICES", "STATE", "LAST SUCCESS", "WHY"}}
		for i := range list.Items {
			task := &list.Items[i]
			tasks = append(tasks, task)
			rows = append(rows, []string{
				task.Namespace,
				task.Name,
				cmp.Or(task.Spec.Schedule, "once"),
				fmt.Sprint(len(task.Status.Instances)),
				string(task.Status.State),
				command.Ago(task.Status.LastSuccessfulTime),
				command.ShortWhy(task.Status.Why),
			})
		}
		if *output != "" {
			return output.Print(s.Out, command.ListOf(tasks))
		}
		return s.PrintListing(c, rows, *allNamespaces)
	}
	return cmd
}

func taskDescribeCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "describe NAME", Short: "Say what a task does, and how it stands on each device"}
	output := command.FormatFlag(cmd)
	return oneTaskCommand(s, cmd, func(_ context.Context, _ *command.Cluster, task *v1alpha1.RedroidTask) error {
		if *output != "" {
			return output.Print(s.Out, command.Printable(task))
		}
		return describeTask(s.Out, task)
	})
}

func describeTask(to io.Writer, task *v1alpha1.RedroidTask) error {
	spec, status := &task.Spec, &task.Status
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	row := func(label, value string) { command.Labelled(table, label, value) }
	row("Name:", "task/"+task.Name+" in namespace "+task.Namespace)
	row("State:", string(status.State))
	row("Why:", cmp.Or(status.Why, command.NotSeen))
	row("Schedule:", strings.TrimSpace(cmp.Or(spec.Schedule, "none; it runs once")+" "+spec.Timezone))
	switch {
	case spec.WakeInstance:
		row("Devices:", "are held awake during a run")
	case spec.Android == v1alpha1.AndroidNone:
		row("Devices:", "are stopped during a run, which has their data")
	case spec.SuspendInstance:
		row("Devices:", "are stopped during a run, which boots a private Android on their data")
	}
	for _, tool := range spec.Integrations {
		row("Tool:", tool.Name+" ("+tool.Image+")")
	}
	row("Last scheduled:", command.Ago(status.LastScheduleTime))
	row("Last success:", command.Ago(status.LastSuccessfulTime))
	fmt.Fprintln(table)
	rows := [][]string{{"DEVICE", "LAST RESULT", "ENDED", "NOW"}}
	for _, entry := range status.Instances {
		result := ""
		ended := ""
		now := entry.Waiting
		if run := entry.LastRun; run != nil {
			result = strings.TrimSuffix(string(run.Result)+": "+run.Message, ": ")
			ended = command.Ago(run.EndTime)
		}
		if entry.ActiveJob != "" && now == "" {
			now = "running as " + entry.ActiveJob
		}
		rows = append(rows, []string{entry.Name, result, ended, now})
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return command.PrintRows(to, rows)
}

// entriesOf returns the entries of the task's status.instances for the named devices, or all entries if names is empty.
func entriesOf(task *v1alpha1.RedroidTask, names []string) ([]v1alpha1.TaskInstanceStatus, error) {
	entries := task.Status.Instances
	for _, name := range names {
		if !slices.ContainsFunc(entries, func(entry v1alpha1.TaskInstanceStatus) bool { return entry.Name == name }) {
			return nil, fmt.Errorf("%s is not a device of this task; to see which are, run: dormouse task describe %s", name, task.Name)
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry v1alpha1.TaskInstanceStatus) bool {
		return len(names) > 0 && !slices.Contains(names, entry.Name)
	}), nil
}

func taskLogsCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print the logs of a task's latest run on each device"}
	options := command.LogFlags(cmd)
	devices := cmd.Flags().StringSlice("instance", nil, "print only this device's")
	return oneTaskCommand(s, cmd, func(ctx context.Context, c *command.Cluster, task *v1alpha1.RedroidTask) error {
		entries, err := entriesOf(task, *devices)
		if err != nil {
			return err
		}
		var latest []string
		for _, entry := range entries {
			if entry.ActiveJob != "" && entry.Waiting == "" {
				latest = append(latest, entry.ActiveJob)
			} else if entry.LastRun != nil {
				latest = append(latest, entry.LastRun.JobName)
			}
		}
		if len(latest) == 0 {
			return fmt.Errorf("task/%s has not run yet: %s", task.Name, health.Plain(cmp.Or(task.Status.Why, command.NotSeen)))
		}
		err = c.CopyLogs(ctx, s.Out, c.Namespace, batchv1.JobNameLabel+" in ("+strings.Join(latest, ",")+")", options())
		if !errors.Is(err, remote.ErrNoPods) {
			return err
		}
		return fmt.Errorf(
			"its latest run has no pod: it never started, or a time to live or history limit has removed it; "+
				"see: dormouse task describe %s",
			task.Name)
	})
}
