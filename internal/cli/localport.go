package cli

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/pipe"
	"dormouse.dev/dormouse/internal/power"
)

// bootPatience is how long a command waits for a target that has no gateway to hold it.
const bootPatience = 5 * time.Minute

// withLocalPort gives one of the user's own programs an address that leads to target, for as long as use runs.
func (s *session) withLocalPort(ctx context.Context, c *cluster, target v1alpha1.Sleeper, port int32, use func(address string) error) error {
	err := checkNotStopped(target)
	if err == nil && !isRouted(target) {
		_, err = s.awaitTarget(ctx, c, target, bootPatience, running)
	}
	if err != nil {
		return err
	}
	to, err := s.dialerFor(ctx, c, target)
	if err != nil {
		return err
	}
	listener, port, err := listenFor(ctx, "127.0.0.1", fmt.Sprintf(":%d", port), to.Ports())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = pipe.Forward(ctx, listener, s.dialAloud(to, port)) }()

	err = use(listener.Addr().String())
	if _, failed := errors.AsType[*exec.ExitError](err); !failed {
		return err
	}
	// All that the program knows of a wake that fails is that its connection closed.
	if now, err := c.reload(ctx, target); err == nil && now.GetPowerStatus().State != v1alpha1.StateRunning {
		fmt.Fprintln(s.err, summary(now))
	}
	return passStatus(err)
}

// passStatus ends this program as another has ended, which has said why.
func passStatus(err error) error {
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(max(exited.ExitCode(), 1))
	}
	return err
}

// checkNotStopped fails for a target that no connection can wake.
func checkNotStopped(target v1alpha1.Sleeper) error {
	decision := power.Decide(power.Inputs{Now: time.Now(), Spec: target.GetPowerSpec(), Status: *target.GetPowerStatus()})
	if decision.Mode == power.Stopped {
		return fmt.Errorf("%s is %s; to start it, run: dormouse wake %[1]s", nameOf(target), plain(decision.Message))
	}
	return nil
}
