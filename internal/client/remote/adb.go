package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// RunADB runs the user's own adb against device, through a tunnel that lasts for this one command.
func (c *Cluster) RunADB(ctx context.Context, device *v1alpha1.RedroidInstance, in io.Reader, out io.Writer, args ...string) error {
	adb, err := exec.LookPath("adb")
	if err != nil {
		return errors.New(
			"adb is not on your PATH; install Android's platform tools, as with: apt install adb, or: brew install android-platform-tools")
	}
	return c.WithLocalPort(ctx, device, device.Spec.ADBPort, func(serial string) error {
		// Disconnect afterwards, or adb would list the device as offline and keep dialling a port that has been closed.
		defer func() { _ = exec.CommandContext(context.WithoutCancel(ctx), adb, "disconnect", serial).Run() }()
		// adb connect exits with 0 even when it fails, so check its output.
		output, _ := exec.CommandContext(ctx, adb, "connect", serial).CombinedOutput()
		if !strings.Contains(string(output), "connected to "+serial) {
			return fmt.Errorf("adb could not connect: %s; see why with: dormouse status %s",
				health.Plain(strings.TrimSpace(string(output))), power.NameOf(device))
		}
		if !device.Status.State.Serves() && device.Spec.Sleep != nil {
			fmt.Fprintf(c.Progress, "waking %s...\n", power.NameOf(device))
		}
		run := exec.CommandContext(ctx, adb, append([]string{"-s", serial}, args...)...)
		run.Stdin = in
		run.Stdout = out
		run.Stderr = c.Progress
		run.WaitDelay = time.Second
		return run.Run()
	})
}

// Screenshot returns a device's screen as a PNG. Like any adb command, it wakes the device.
func (c *Cluster) Screenshot(ctx context.Context, device *v1alpha1.RedroidInstance) ([]byte, error) {
	var picture bytes.Buffer
	if err := c.RunADB(ctx, device, nil, &picture, "exec-out", "screencap", "-p"); err != nil {
		return nil, err
	}
	// exec-out has no exit status, and mixes errors into the output.
	if !bytes.HasPrefix(picture.Bytes(), []byte("\x89PNG")) {
		return nil, fmt.Errorf("the device gave no picture, but said: %.200s", health.Plain(picture.String()))
	}
	return picture.Bytes(), nil
}
