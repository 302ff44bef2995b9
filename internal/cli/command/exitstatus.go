package command

import (
	"context"
	"errors"
	"os/exec"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// PassStatus turns the failure of a child process into an ExitStatus with the same code, because the child has already
// printed its own error. It returns any other error unchanged.
func PassStatus(err error) error {
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		return ExitStatus(max(exited.ExitCode(), 1))
	}
	return err
}

// WithLocalPort forwards a local address to a port of target while use runs. If use runs a program that fails, dormouse
// exits with that program's status.
func WithLocalPort(ctx context.Context, c *Cluster, target v1alpha1.Sleepable, port int32, use func(address string) error) error {
	return PassStatus(c.WithLocalPort(ctx, target, port, use))
}
