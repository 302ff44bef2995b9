package servers

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/host/redroid"
)

// inDeviceCommand groups the helpers that run in a device's pods. A pod may outlive many releases of Dormouse, but it
// keeps the image that it was created with.
func inDeviceCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "in-device", Hidden: true}
	cmd.AddCommand(prepareDeviceCommand(s), checkLayerCommand(s),
		&cobra.Command{Use: "init ARGUMENT...", DisableFlagParsing: true, RunE: func(_ *cobra.Command, args []string) error {
			return redroid.WrapInit(args)
		}},
		&cobra.Command{Use: "guard THREAD", Args: command.Arguments(1, 1), RunE: func(_ *cobra.Command, args []string) error {
			thread, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			return redroid.Guard(thread, s.Out)
		}},
		&cobra.Command{Use: "kmsg PIPE", Args: command.Arguments(1, 1), RunE: func(cmd *cobra.Command, args []string) error {
			return redroid.CopyKernelLog(cmd.Context(), s.Out, args[0])
		}},
		&cobra.Command{Use: "empty FOLDER", Args: command.Arguments(1, 1), RunE: func(_ *cobra.Command, args []string) error {
			return redroid.Empty(args[0])
		}},
		&cobra.Command{Use: "mark-base BASE", Args: command.Arguments(1, 1), RunE: func(_ *cobra.Command, args []string) error {
			return redroid.MarkBaseChanged(args[0])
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

func prepareDeviceCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "prepare", Args: command.Arguments(0, 0)}
	checkKernel := cmd.Flags().Bool("check-binder", true, "fail if the kernel lacks binderfs, or anything else that Android needs")
	kernelLog := cmd.Flags().String("kmsg", "", "make a pipe here")
	wrapper := cmd.Flags().String("wrapper", "", "copy the wrapper of init into this folder")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *checkKernel {
			switch err := redroid.CheckKernel(os.DirFS("/proc"), os.Getpagesize()); {
			case errors.Is(err, redroid.ErrNoBinder):
				return failWith(s, redroid.ExitNoBinder, err)
			case errors.Is(err, redroid.ErrUnsupportedKernel):
				return failWith(s, redroid.ExitUnsupportedKernel, err)
			case err != nil:
				return err
			}
		}
		if *kernelLog != "" {
			if err := redroid.MakeKernelLog(*kernelLog); err != nil {
				return err
			}
		}
		if *wrapper == "" {
			return nil
		}
		return redroid.InstallWrapper(*wrapper)
	}
	return cmd
}

func checkLayerCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "check-layer BASE LAYER", Args: command.Arguments(2, 2)}
	allowChange := cmd.Flags().Bool("allow-base-change", false, "accept a base that has changed since the layer was written")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		base, layer := args[0], args[1]
		if err := redroid.CheckOverlay(base, layer); err != nil {
			return failWith(s, redroid.ExitNoOverlay, err)
		}
		err := redroid.MatchBase(base, layer, *allowChange)
		if errors.Is(err, redroid.ErrBaseChanged) {
			return failWith(s, redroid.ExitBaseChanged, err)
		}
		return err
	}
	return cmd
}

// failWith prints err, and ends the command with an exit code that tells the controller the cause.
func failWith(s *command.Session, code int, err error) error {
	fmt.Fprintln(s.Err, "error:", err)
	return command.ExitStatus(code)
}
