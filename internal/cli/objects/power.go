package objects

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// powerVerb is a command that edits the overrides in a target's status, and waits for the effect.
type powerVerb struct {
	power.Request

	edit func(target v1alpha1.Sleepable, now time.Time) error
	done func(target v1alpha1.Sleepable) (bool, error)
}

func (v *powerVerb) addOverrideFlags(cmd *cobra.Command, lengthUsage string) {
	cmd.Flags().DurationVar(&v.Length, "for", 0, lengthUsage)
	cmd.Flags().StringVar(&v.Reason, "reason", "", "tell others why")
}

func powerCommand(s *command.Session, cmd *cobra.Command, verb *powerVerb) *cobra.Command {
	output := command.FormatFlag(cmd)
	cmd.Flags().StringVar(&verb.Actor, "actor", "", "act under this name, not your user name")
	waits := cmd.Flags().Bool("wait", true, "wait until it has happened")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return s.WithTarget(cmd, 0, func(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, _ []string) (err error) {
		if verb.Length < 0 {
			return errors.New("--for must not be negative")
		}
		if verb.Actor == "" {
			verb.Actor, err = kube.WhoAmI(ctx, c)
			if err != nil {
				return err
			}
		}
		target, err = c.EditStatus(ctx, target, verb.edit)
		if err != nil {
			return err
		}
		result := power.NameOf(target) + ": " + cmd.Name() + " requested"
		if *waits {
			target, err = s.AwaitTarget(ctx, c, target, *timeout, verb.done)
			if err != nil {
				return err
			}
			result = power.Summary(target)
		}
		if *output != "" {
			return output.Print(s.Out, command.Printable(target))
		}
		fmt.Fprintln(s.Out, result)
		return nil
	})
}

// WakeCommand returns "dormouse wake".
func WakeCommand(s *command.Session) *cobra.Command {
	verb := &powerVerb{}
	overridden := false
	verb.edit = func(target v1alpha1.Sleepable, now time.Time) error {
		overridden = verb.Wake(target, now)
		return nil
	}
	verb.done = func(target v1alpha1.Sleepable) (bool, error) {
		if overridden && len(target.GetPowerStatus().Woken) == 0 && target.GetPowerStatus().State == v1alpha1.StateStopped {
			return false, fmt.Errorf("the wake expired before %s had started; give a longer --for", power.NameOf(target))
		}
		return power.Woke(target)
	}
	cmd := &cobra.Command{
		Use:     "wake NAME",
		Short:   "Wake something, even if it is suspended",
		Example: `  dormouse wake shop --for 2h --reason "demo at three"`,
	}
	verb.addOverrideFlags(cmd,
		"keep it awake this long, after which any suspension holds again (default: "+
			"its idle time or, if others have suspended it, until you resume)")
	return powerCommand(s, cmd, verb)
}

// SuspendCommand returns "dormouse suspend".
func SuspendCommand(s *command.Session) *cobra.Command {
	verb := &powerVerb{}
	verb.edit = func(target v1alpha1.Sleepable, now time.Time) error {
		verb.Suspend(target, now)
		return nil
	}
	verb.done = func(target v1alpha1.Sleepable) (bool, error) {
		status := target.GetPowerStatus()
		if woken := power.Unexpired(status.Woken, time.Now()); len(woken) > 0 {
			return false, fmt.Errorf("%s is kept awake %s, and stops when that ends; to end it now, run: dormouse resume %s --actor %q",
				power.NameOf(target), health.Plain(describeOverride(woken[0], time.Now())), target.GetName(), woken[0].Actor)
		}
		if power.AwakeReason(target) == v1alpha1.ReasonSleepUnsafe {
			return false, fmt.Errorf("%s %s; it stops once that is fixed, unless you run: dormouse resume %s",
				power.NameOf(target), power.WhyAwake(target), target.GetName())
		}
		stopped := status.State == v1alpha1.StateStopped || status.State == v1alpha1.StateCompleted
		return len(status.Suspended) == 0 || stopped && power.AwakeReason(target) == v1alpha1.ReasonSuspended, nil
	}
	cmd := &cobra.Command{
		Use:     "suspend NAME",
		Short:   "Stop something, so that connections do not wake it",
		Example: `  dormouse suspend shop --for 48h --reason "restoring its data"`,
	}
	verb.addOverrideFlags(cmd, "keep it stopped this long (default: until you resume)")
	return powerCommand(s, cmd, verb)
}

// ResumeCommand returns "dormouse resume".
func ResumeCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "resume NAME", Short: "End your wake or suspend, so that it follows its spec again"}
	everyone := cmd.Flags().Bool("all", false, "end everyone's")
	verb := &powerVerb{}
	wasWoken := false
	verb.edit = func(target v1alpha1.Sleepable, _ time.Time) error {
		wasWoken = verb.Resume(target, *everyone)
		return nil
	}
	verb.done = func(target v1alpha1.Sleepable) (bool, error) {
		status := target.GetPowerStatus()
		now := time.Now()
		decision := power.Decide(power.Inputs{Now: now, Spec: target.GetPowerSpec(), Status: *status})
		switch reason := power.AwakeReason(target); {
		case reason == v1alpha1.ReasonWoken && decision.Reason != reason:
			return false, nil
		case reason == v1alpha1.ReasonSuspended && wasWoken:
			return status.State == v1alpha1.StateStopped || status.State == v1alpha1.StateCompleted, nil
		case decision.Mode == power.Stopped && target.GetPowerSpec().Suspend:
			return false, fmt.Errorf("%s stays stopped, as its spec says suspend: true; unset that, or run: dormouse wake %s",
				power.NameOf(target), target.GetName())
		case decision.Mode == power.Stopped:
			return false, fmt.Errorf("%s stays %s; to end everyone's, pass --all", power.NameOf(target), health.Plain(decision.Message))
		case status.State == v1alpha1.StateAsleep:
			return true, nil
		}
		return power.Running(target)
	}
	return powerCommand(s, cmd, verb)
}

// SleepCommand returns "dormouse sleep".
func SleepCommand(s *command.Session) *cobra.Command {
	verb := &powerVerb{}
	verb.edit = verb.Sleep
	verb.done = power.Slept
	return powerCommand(s, &cobra.Command{
		Use:   "sleep NAME",
		Short: "Put something to sleep now, closing its connections; the next one wakes it",
	}, verb)
}
