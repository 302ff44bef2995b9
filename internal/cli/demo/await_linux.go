package demo

import (
	"context"
	"io"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
)

// goal is what a demo waits for. It fails if waiting is pointless.
type goal = func(v1alpha1.Sleepable) (reached bool, err error)

// awaitGoal returns target as it is once it has reached a goal. A demo prints its own account, so this shows no progress.
func awaitGoal(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, reached goal) (v1alpha1.Sleepable, error) {
	quiet := *c.Cluster
	quiet.Progress = io.Discard
	return quiet.AwaitTarget(ctx, target, demoTimeout, reached)
}

// inState is the goal of a state, however often the target fails on its way there.
func inState(want v1alpha1.State) goal {
	return func(target v1alpha1.Sleepable) (bool, error) { return target.GetPowerStatus().State == want, nil }
}

// awaitState waits for a state, and fails as soon as target cannot start.
func awaitState(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, want v1alpha1.State) (*v1alpha1.PowerStatus, error) {
	target, err := awaitGoal(ctx, c, target, func(target v1alpha1.Sleepable) (bool, error) {
		_, failure := power.Running(target)
		return target.GetPowerStatus().State == want, failure
	})
	return target.GetPowerStatus(), err
}
