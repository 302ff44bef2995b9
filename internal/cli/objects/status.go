package objects

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const shownEvents = 6

// StatusCommand returns "dormouse status".
func StatusCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "status NAME", Short: "Say why something is in its state, who woke it, and what keeps it awake"}
	output := command.FormatFlag(cmd)
	return s.WithTarget(cmd, 0, func(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, _ []string) error {
		if *output != "" {
			return output.Print(s.Out, command.Printable(target))
		}
		// A user who may not read events still gets the rest.
		events, _ := c.Events(ctx, target)
		return printStatus(s.Out, target, events, time.Now())
	})
}

func printStatus(to io.Writer, target v1alpha1.Sleepable, events []corev1.Event, now time.Time) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	row := func(label, value string) { command.Labelled(table, label, value) }
	ago := func(then time.Time) string { return duration.HumanDuration(now.Sub(then)) }
	status := target.GetPowerStatus()
	common := target.GetCommonStatus()

	row("Name:", power.NameOf(target)+" in namespace "+target.GetNamespace())
	if common.ObservedGeneration != target.GetGeneration() {
		row("Note:", "the controller has yet to see the latest spec; if this lasts, check that it runs")
	}
	if status.Since != nil {
		row("State:", fmt.Sprintf("%s for %s", status.State, ago(status.Since.Time)))
	}
	row("Why:", status.Why)
	if ready := meta.FindStatusCondition(common.Conditions, v1alpha1.ConditionReady); ready != nil {
		text := fmt.Sprintf("%s (%s)", ready.Status, ready.Reason)
		if ready.Message != status.Why {
			text += ": " + ready.Message
		}
		row("Ready:", text)
	}
	row("Address:", status.Address)
	switch sleep := target.GetPowerSpec().Sleep; {
	case sleep != nil && sleep.After == v1alpha1.Never:
		row("Sleeps:", "only when it is asked to")
	case sleep != nil:
		row("Sleeps:", "after "+string(sleep.After)+" unused")
	}
	row("Dozing:", DescribeDoze(status))
	if status.Doze != nil {
		for _, note := range status.Doze.Notes {
			row("Note:", note)
		}
	}
	if wake := status.LastWake; wake != nil {
		row("Last wake:", power.DescribeWake(*wake)+", "+ago(wake.Time.Time)+" ago")
	}
	awake := meta.FindStatusCondition(common.Conditions, v1alpha1.ConditionAwake)
	if awake != nil && awake.Status == metav1.ConditionTrue {
		switch awake.Reason {
		case v1alpha1.ReasonInUse, v1alpha1.ReasonAwakeWindow, v1alpha1.ReasonNeeded, v1alpha1.ReasonGatewaySilent:
			// A silent connection keeps it from sleeping, but not from dozing.
			if status.State == v1alpha1.StateDozing {
				row("Not asleep:", awake.Message)
			} else {
				row("Kept awake:", awake.Message)
			}
		default:
			if slices.Contains(power.Obstacles, awake.Reason) && awake.Message != status.Why {
				row("Kept awake:", awake.Message)
			}
		}
	}
	for _, override := range power.Unexpired(slices.Concat(status.Woken, status.KeepAwake), now) {
		row("Kept awake:", describeOverride(override, now))
	}
	for _, override := range power.Unexpired(status.Suspended, now) {
		row("Suspended:", describeOverride(override, now))
	}
	for _, refusal := range status.Refusals {
		row("Refused:", fmt.Sprintf("%s, %s ago: %s", refusal.Client, ago(refusal.Time.Time), refusal.Remedy))
	}
	if device, ok := target.(*v1alpha1.RedroidInstance); ok {
		for _, run := range device.Status.Runs {
			row("Task:", run.Task+": "+cmp.Or(run.Waiting, "running"))
		}
	}
	if env, ok := target.(*v1alpha1.Environment); ok {
		describeMembers(env, now, row)
	}
	if group, ok := target.(*v1alpha1.SleepGroup); ok {
		describeGroup(group, row)
	}
	if saved := power.Saved(status, now); saved != (v1alpha1.Savings{}) || status.State == v1alpha1.StateAsleep {
		row("Slept:", describeTotal(saved))
	}

	label := "Events:"
	for _, event := range events[max(0, len(events)-shownEvents):] {
		row(label, fmt.Sprintf("%s ago, %s: %s", ago(event.CreationTimestamp.Time), event.Reason, event.Message))
		label = ""
	}
	return table.Flush()
}

func describeOverride(override v1alpha1.Override, now time.Time) string {
	text := "by " + override.Actor
	if override.Reason != "" {
		text += " (" + override.Reason + ")"
	}
	if override.Until == nil {
		return text + ", until resumed"
	}
	return text + ", for another " + duration.HumanDuration(override.Until.Sub(now))
}

// describeMembers adds what only an Environment has to dormouse status.
func describeMembers(env *v1alpha1.Environment, now time.Time, row func(label, value string)) {
	row("Template:", string(env.Spec.Template))
	row("Owner:", env.Spec.Owner)
	row("Expires:", command.DescribeEnd(env.Status.ExpiresAt, now))
	label := "Members:"
	for _, member := range env.Status.Members {
		parts := []string{member.Name + " (" + member.Kind + ") is " + string(member.State), cmp.Or(member.URL, member.Address), member.Why}
		row(label, strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", "))
		label = ""
	}
	for _, removed := range env.Status.Removed {
		if removed.Kept {
			row("Kept for its data:", removed.Kind+" "+removed.ObjectName)
		}
	}
}

// describeGroup adds what only a SleepGroup has to dormouse status.
func describeGroup(group *v1alpha1.SleepGroup, row func(label, value string)) {
	list := func(label string, values []string) {
		for _, value := range values {
			row(label, value)
			label = ""
		}
	}
	var members, services, exceptions []string
	for _, member := range group.Status.Members {
		text := member.Workload + " is " + string(member.State)
		if member.Why != "" {
			text += ": " + member.Why
		} else if len(member.StartsAfter) > 0 {
			text += ", and starts after " + health.Some(member.StartsAfter)
		}
		members = append(members, text)
	}
	for _, service := range group.Status.Services {
		text := service.Address
		if !strings.HasSuffix(text, fmt.Sprint(":", service.ConnectPort)) {
			text += fmt.Sprintf(" (port %d for dormouse connect)", service.ConnectPort)
		}
		services = append(services, text)
	}
	for _, exception := range group.Status.Exceptions {
		exceptions = append(exceptions, exception.Object+" "+exception.Message)
	}
	list("Members:", members)
	list("Wakes at:", services)
	list("Exceptions:", exceptions)
}
