package cli

import (
	"context"
	"errors"
	"os/exec"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// passStatus ends this program as another has ended, which has said why.
func passStatus(err error) error {
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(max(exited.ExitCode(), 1))
	}
	return err
}

// withLocalPort ends this program as the one that use runs has ended.
func withLocalPort(ctx context.Context, c *cluster, target v1alpha1.Sleeper, port int32, use func(address string) error) error {
	return passStatus(c.WithLocalPort(ctx, target, port, use))
}
