package command

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
)

// Group returns a command that only has subcommands. It prints its help when run alone, and fails on an unknown
// subcommand.
func Group(use, short string) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
}

// Arguments returns a validator that accepts between least and most arguments, and otherwise shows the usage line. A
// negative most means that there is no upper limit.
func Arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// LogFlags adds the flags of kubectl logs to cmd, and returns a function that reads them once they are parsed.
func LogFlags(cmd *cobra.Command) func() corev1.PodLogOptions {
	var options corev1.PodLogOptions
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "keep printing until the pods end")
	cmd.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the run before the latest restart")
	cmd.Flags().BoolVar(&options.Timestamps, "timestamps", false, "start each line with its time")
	cmd.Flags().StringVarP(&options.Container, "container", "c", "", "print only this container")
	tail := cmd.Flags().Int64("tail", -1, "print only so many of the last lines")
	since := cmd.Flags().Duration("since", 0, "print only lines newer than this")
	return func() corev1.PodLogOptions {
		if *tail >= 0 {
			options.TailLines = tail
		}
		if *since >= time.Second {
			options.SinceSeconds = new(int64(since.Seconds()))
		}
		return options
	}
}

// WaitFlags adds --wait and --timeout to cmd. The function that it returns gives the timeout, or zero for --wait=false.
func WaitFlags(cmd *cobra.Command) func() time.Duration {
	waits := cmd.Flags().Bool("wait", true, "wait until it has happened")
	timeout := cmd.Flags().Duration("timeout", 20*time.Minute, "how long to wait")
	return func() time.Duration {
		if !*waits {
			return 0
		}
		return *timeout
	}
}
