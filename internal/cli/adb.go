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
)

// runADB runs the user's own adb against device, through a tunnel that lasts for this one command.
func (s *session) runADB(ctx context.Context, c *cluster, device *v1alpha1.RedroidInstance, in io.Reader, out io.Writer, args ...string) error {
	adb, err := exec.LookPath("adb")
	if err != nil {
		return errors.New("adb is not on your PATH; install Android's platform tools, as with: apt install adb, or: brew install android-platform-tools")
	}
	return s.withLocalPort(ctx, c, device, device.Spec.ADBPort, func(serial string) error {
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
		return run.Run()
	})
}
