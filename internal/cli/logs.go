package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func (s *session) logsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print the logs of something's pods, or a machine's serial output, without waking it"}
	options := logFlags(cmd)
	return s.targetCommand(cmd, 0, func(ctx context.Context, c *cluster, target v1alpha1.Sleeper, _ []string) error {
		target, err := c.frontOf(ctx, target)
		if err != nil {
			return err
		}
		if instance, ok := target.(*v1alpha1.Instance); ok {
			return s.printSerial(ctx, c, instance, options())
		}
		return c.CopyLogsOf(ctx, s.out, target, options())
	})
}

// logFlags adds kubectl's flags, and returns a function that reads them.
func logFlags(cmd *cobra.Command) func() corev1.PodLogOptions {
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
