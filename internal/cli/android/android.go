package android

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Command returns "dormouse android" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("android", "Use an Android device with adb, waking it if need be")
	cmd.AddCommand(
		passThrough(s, &cobra.Command{
			Use:     "adb DEVICE ARGUMENT...",
			Short:   "Run adb against a device",
			Example: "  dormouse android adb pixel logcat -d",
		}, 1),
		passThrough(s, &cobra.Command{Use: "shell DEVICE [COMMAND...]", Short: "Open a shell on a device, or run one command"}, 0, "shell"),
		passThrough(s, &cobra.Command{
			Use:     "install DEVICE [OPTION...] APK",
			Short:   "Install an app",
			Example: "  dormouse android install pixel -r app.apk",
		}, 1, "install"),
		screenshotCommand(s), resetCommand(s),
	)
	return cmd
}

// deviceCommand sets up cmd to look up the device that its first argument names, and call run with the remaining
// arguments.
func deviceCommand(
	s *command.Session,
	cmd *cobra.Command,
	run func(ctx context.Context, c *command.Cluster, device *v1alpha1.RedroidInstance, args []string) error,
) *cobra.Command {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return s.CompleteKinds(cmd, kinds.SleepingCalled("device"), args, prefix)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		name := args[0]
		if !strings.Contains(name, "/") {
			name = "device/" + name
		}
		target, err := c.Find(cmd.Context(), name)
		if err != nil {
			return err
		}
		device, ok := target.(*v1alpha1.RedroidInstance)
		if !ok {
			return fmt.Errorf("%s is not a device; to list those, run: dormouse get devices", name)
		}
		return run(cmd.Context(), c, device, args[1:])
	}
	return cmd
}

// passThrough sets up cmd to run adb with the arguments in before, followed by everything after the device's name.
// least is the number of arguments that must follow the name.
func passThrough(s *command.Session, cmd *cobra.Command, least int, before ...string) *cobra.Command {
	cmd.Long = cmd.Short + ".\n\nAll that follows DEVICE goes to adb, so flags such as -n must come before it."
	cmd.Args = command.Arguments(1+least, -1)
	cmd.Flags().SetInterspersed(false)
	return deviceCommand(s, cmd, func(ctx context.Context, c *command.Cluster, device *v1alpha1.RedroidInstance, args []string) error {
		if len(args) > 0 && args[0] == "--" {
			args = args[1:]
		}
		return command.PassStatus(c.RunADB(ctx, device, s.In, s.Out, append(before, args...)...))
	})
}

func screenshotCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "screenshot DEVICE [FILE]",
		Short: "Save a device's screen as a PNG: by default under its name and the time, or with - to standard output",
		Args:  command.Arguments(1, 2),
	}
	return deviceCommand(s, cmd, func(ctx context.Context, c *command.Cluster, device *v1alpha1.RedroidInstance, args []string) error {
		picture, err := c.Screenshot(ctx, device)
		if err != nil {
			return command.PassStatus(err)
		}
		file := device.Name + time.Now().Format("-20060102-150405") + ".png"
		if len(args) > 0 {
			file = args[0]
		}
		if file == "-" {
			_, err := s.Out.Write(picture)
			return err
		}
		if err := os.WriteFile(file, picture, 0o666); err != nil {
			return err
		}
		fmt.Fprintln(s.Out, file)
		return nil
	})
}

func resetCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset DEVICE",
		Short: "Put a device back to its base layer, deleting all that it has written",
		Args:  command.Arguments(1, 1),
	}
	confirmed := cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return deviceCommand(s, cmd, func(ctx context.Context, c *command.Cluster, device *v1alpha1.RedroidInstance, _ []string) error {
		if device.Spec.BaseMode {
			return fmt.Errorf("%s is in base mode, and has no layer of its own to reset; to start the base afresh, delete its claim %s",
				power.NameOf(device), device.Spec.SharedDataPVC)
		}
		if device.Status.Layer == "" {
			return fmt.Errorf("it has no layer to reset: %s", power.Summary(device))
		}
		if !*confirmed {
			warning := fmt.Sprintf("This deletes every app and file that %s in namespace %s has added to its base.",
				power.NameOf(device), device.Namespace)
			if err := confirm(ctx, s, warning, device.Name); err != nil {
				return err
			}
		}
		actor, err := kube.WhoAmI(ctx, c)
		if err != nil {
			return err
		}
		target, err := c.EditStatus(ctx, device, func(target v1alpha1.Sleepable, _ time.Time) error {
			target.(*v1alpha1.RedroidInstance).Status.ResetRequest = &v1alpha1.ResetRequest{Actor: actor, Layer: device.Status.Layer}
			return nil
		})
		if err != nil {
			return err
		}
		_, err = s.AwaitTarget(ctx, c, target, *timeout, func(target v1alpha1.Sleepable) (bool, error) {
			status := target.(*v1alpha1.RedroidInstance).Status
			if status.Layer != device.Status.Layer {
				return false, errors.New("the reset was called off, since an edit has given the device another layer")
			}
			return status.ResetRequest == nil, nil
		})
		if err != nil {
			return err
		}
		fmt.Fprintln(s.Out, power.NameOf(device), "is back to its base layer")
		return nil
	})
}

// confirm prints warning, and fails unless the user then types word.
func confirm(ctx context.Context, s *command.Session, warning, word string) error {
	fmt.Fprintf(s.Err, "%s\nType %s to go on: ", warning, word)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.In).ReadString('\n')
		answer <- strings.TrimSpace(line)
	}()
	select {
	case typed := <-answer:
		if typed == word {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed; to go on without the question, pass --yes")
}
