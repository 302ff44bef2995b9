package servers

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/host/redroid"
)

// inDeviceCommand groups the helpers that run in a device's pods. A pod may outlive many releases of Dormouse, but it
// keeps the image that it was created with.
func inDeviceCommand(s *command.Session) *cobra.Command {
	prepare := &cobra.Command{Use: "prepare", Args: command.Arguments(0, 0)}
	checkBinder := prepare.Flags().Bool("check-binder", true, "fail if the kernel has no binderfs")
	kernelLog := prepare.Flags().String("kmsg", "", "make a pipe here")
	prepare.RunE = func(*cobra.Command, []string) error {
		if *checkBinder {
			if err := redroid.CheckBinder("/proc/filesystems"); errors.Is(err, redroid.ErrNoBinder) {
				fmt.Fprintln(s.Err, "error:", err)
				return command.ExitStatus(redroid.ExitNoBinder)
			} else if err != nil {
				return err
			}
		}
		if *kernelLog == "" {
			return nil
		}
		return redroid.MakeKernelLog(*kernelLog)
	}
	cmd := &cobra.Command{Use: "in-device", Hidden: true}
	cmd.AddCommand(prepare,
		&cobra.Command{Use: "kmsg PIPE", Args: command.Arguments(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
			return redroid.CopyKernelLog(cmd.Context(), s.Out, args[0])
		}},
		&cobra.Command{
			Use:  "empty FOLDER",
			Args: command.Arguments(1, 1),
			RunE: func(_ *cobra.Command, args []string) error { return redroid.Empty(args[0]) },
		},
		&cobra.Command{Use: "check-layer BASE LAYER", Args: command.Arguments(2, 2), RunE: func(_ *cobra.Command, args []string) error {
			if err := redroid.CheckOverlay(args[0], args[1]); err != nil {
				fmt.Fprintln(s.Err, "error:", err)
				return command.ExitStatus(redroid.ExitNoOverlay)
			}
			return nil
		}},
		&cobra.Command{Use: "forward-adb DEVICE", Args: command.Arguments(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
			return redroid.ForwardADB(cmd.Context(), args[0])
		}},
		&cobra.Command{Use: "check-forwarding", Args: command.Arguments(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
			return redroid.CheckForwarding(cmd.Context())
		}},
	)
	return cmd
}
