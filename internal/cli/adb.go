package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/pipe"
	"dormouse.dev/dormouse/internal/power"
)

// bootPatience is how long a command waits for a device that has no gateway to hold it.
const bootPatience = 5 * time.Minute

// runADB runs the user's own adb against device, through a tunnel that lasts for this one command.
func (s *session) runADB(ctx context.Context, c *cluster, device *v1alpha1.RedroidInstance, in io.Reader, out io.Writer, args ...string) error {
	adb, err := exec.LookPath("adb")
	if err != nil {
		return errors.New("adb is not on your PATH; install Android's platform tools, as with: apt install adb, or: brew install android-platform-tools")
	}
	if err := s.awaitUsable(ctx, c, device); err != nil {
		return err
	}
	to, err := s.dialerFor(ctx, c, device)
	if err != nil {
		return err
	}
	listener, port, err := listenFor(ctx, "127.0.0.1", fmt.Sprintf(":%d", device.Spec.ADBPort), to.Ports())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = pipe.Forward(ctx, listener, s.dialAloud(to, port)) }()

	serial := listener.Addr().String()
	// Otherwise adb would list the device as offline, and keep dialling a port that is no longer ours.
	defer func() { _ = exec.CommandContext(context.WithoutCancel(ctx), adb, "disconnect", serial).Run() }()
	// It exits with 0 even when it fails.
	if said, _ := exec.CommandContext(ctx, adb, "connect", serial).CombinedOutput(); !strings.Contains(string(said), "connected to "+serial) {
		return fmt.Errorf("adb could not connect: %s; see why with: dormouse status %s", plain(strings.TrimSpace(string(said))), nameOf(device))
	}
	if device.Status.State != v1alpha1.StateRunning && device.Spec.Sleep != nil {
		fmt.Fprintf(s.err, "waking %s...\n", nameOf(device))
	}
	run := exec.CommandContext(ctx, adb, append([]string{"-s", serial}, args...)...)
	run.Stdin, run.Stdout, run.Stderr, run.WaitDelay = in, out, s.err, time.Second
	exited, failed := errors.AsType[*exec.ExitError](run.Run())
	if !failed {
		return nil
	}
	// All that adb knows of a wake that fails is that the stream closed.
	if now, err := c.reload(ctx, device); err == nil && now.GetPowerStatus().State != v1alpha1.StateRunning {
		fmt.Fprintln(s.err, summary(now))
	}
	return exitStatus(max(exited.ExitCode(), 1))
}

// awaitUsable fails for a device that no connection can wake, and waits for one that is booting with sleep off.
func (s *session) awaitUsable(ctx context.Context, c *cluster, device *v1alpha1.RedroidInstance) error {
	decision := power.Decide(power.Inputs{Now: time.Now(), Spec: device.GetPowerSpec(), Status: device.Status.PowerStatus})
	if decision.Mode == power.Stopped {
		return fmt.Errorf("%s is %s; to start it, run: dormouse wake %[1]s", nameOf(device), plain(decision.Message))
	}
	if device.Spec.Sleep != nil {
		return nil
	}
	_, err := s.awaitTarget(ctx, c, device, bootPatience, running)
	return err
}
