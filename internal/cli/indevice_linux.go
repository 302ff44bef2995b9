package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/android/node"
)

// inDeviceCommand holds the helpers of a device's pods. A pod may outlive many releases, but keeps the image that it began with.
func (s *session) inDeviceCommand() *cobra.Command {
	prepare := &cobra.Command{Use: "prepare", Args: arguments(0, 0)}
	checkBinder := prepare.Flags().Bool("check-binder", true, "fail if the kernel has no binderfs")
	kernelLog := prepare.Flags().String("kmsg", "", "make a pipe here")
	prepare.RunE = func(*cobra.Command, []string) error {
		if *checkBinder {
			if err := node.CheckBinder("/proc/filesystems"); errors.Is(err, node.ErrNoBinder) {
				fmt.Fprintln(s.err, "error:", err)
				return exitStatus(node.ExitNoBinder)
			} else if err != nil {
				return err
			}
		}
		if *kernelLog == "" {
			return nil
		}
		return node.MakeKernelLog(*kernelLog)
	}
	cmd := &cobra.Command{Use: "in-device", Hidden: true}
	cmd.AddCommand(prepare,
		&cobra.Command{Use: "kmsg PIPE", Args: arguments(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
			return node.CopyKernelLog(cmd.Context(), s.out, args[0])
		}},
		&cobra.Command{Use: "empty FOLDER", Args: arguments(1, 1), RunE: func(_ *cobra.Command, args []string) error { return node.Empty(args[0]) }},
		&cobra.Command{Use: "check-layer BASE LAYER", Args: arguments(2, 2), RunE: func(_ *cobra.Command, args []string) error {
			if err := node.CheckOverlay(args[0], args[1]); err != nil {
				fmt.Fprintln(s.err, "error:", err)
				return exitStatus(node.ExitNoOverlay)
			}
			return nil
		}},
		&cobra.Command{Use: "forward-adb DEVICE", Args: arguments(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
			return node.ForwardADB(cmd.Context(), args[0])
		}},
		&cobra.Command{Use: "check-forwarding", Args: arguments(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
			return node.CheckForwarding(cmd.Context())
		}},
	)
	return cmd
}
