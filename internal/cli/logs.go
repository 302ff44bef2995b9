package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/pods"
)

var errNoPods = errors.New("there are no pods")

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
		if selector := kindOf(target).podSelector(target); selector != "" {
			if err := s.printLogs(ctx, c, selector, options()); !errors.Is(err, errNoPods) {
				return err
			}
		}
		if target.GetPowerStatus().State == v1alpha1.StateAsleep {
			return fmt.Errorf("%s is asleep, and its logs went with its pods; to start it, run: dormouse wake %s", nameOf(target), target.GetName())
		}
		return fmt.Errorf("%w: %s", errNoPods, summary(target))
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

// printLogs prints the containers of the selected pods one after another or, when following, all at once.
func (s *session) printLogs(ctx context.Context, c *cluster, selector string, options corev1.PodLogOptions) error {
	core, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return err
	}
	api := core.Pods(c.namespace)
	list, err := api.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	if len(list.Items) == 0 {
		return errNoPods
	}
	var streams sync.WaitGroup
	var mu sync.Mutex
	var failures []error
	for _, pod := range list.Items {
		containers := pods.LongRunning(&pod.Spec)
		if options.Container != "" {
			containers = []corev1.Container{{Name: options.Container}}
		}
		for _, container := range containers {
			prefix, options := "", options
			if options.Container = container.Name; len(list.Items) > 1 || len(containers) > 1 {
				prefix = "[" + pod.Name + "/" + container.Name + "] "
			}
			streams.Go(func() {
				stream, err := api.GetLogs(pod.Name, &options).Stream(ctx)
				if err == nil {
					defer stream.Close()
					err = copyLines(s.out, stream, prefix, &mu)
				}
				mu.Lock()
				defer mu.Unlock()
				if ctx.Err() == nil {
					failures = append(failures, err)
				}
			})
			if !options.Follow {
				streams.Wait()
			}
		}
	}
	streams.Wait()
	return errors.Join(failures...)
}

func copyLines(to io.Writer, from io.Reader, prefix string, mu *sync.Mutex) error {
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if line != "" {
			mu.Lock()
			fmt.Fprint(to, prefix, line)
			mu.Unlock()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
