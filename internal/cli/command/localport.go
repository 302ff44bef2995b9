package command

import (
	"context"
	"errors"
	"os/exec"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// PassStatus ends this program as another has ended, which has said why.
func PassStatus(err error) error {
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		return ExitStatus(max(exited.ExitCode(), 1))
	}
	return err
}

// WithLocalPort ends this program as the one that use runs has ended.
func WithLocalPort(ctx context.Context, c *Cluster, target v1alpha1.Sleepable, port int32, use func(address string) error) error {
	return PassStatus(c.WithLocalPort(ctx, target, port, use))
}
