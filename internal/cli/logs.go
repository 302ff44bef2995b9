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
)

func (s *session) logsCommand() *cobra.Command {
	var options corev1.PodLogOptions
	cmd := &cobra.Command{Use: "logs NAME", Short: "Print the logs of something's pods, without waking it"}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "keep printing until the pods end")
	cmd.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the run before the latest restart")
	cmd.Flags().BoolVar(&options.Timestamps, "timestamps", false, "start each line with its time")
	cmd.Flags().StringVarP(&options.Container, "container", "c", "", "print only this container")
	tail := cmd.Flags().Int64("tail", -1, "print only so many of the last lines")
	since := cmd.Flags().Duration("since", 0, "print only lines newer than this")
	return s.targetCommand(cmd, 0, func(ctx context.Context, c *cluster, target v1alpha1.Sleeper, _ []string) error {
		if *tail >= 0 {
			options.TailLines = tail
		}
		if *since >= time.Second {
			options.SinceSeconds = new(int64(since.Seconds()))
		}
		core, err := corev1client.NewForConfig(c.config)
		if err != nil {
			return err
		}
		pods, list := core.Pods(target.GetNamespace()), &corev1.PodList{}
		if selector := kindOf(target).podSelector(target); selector != "" {
			if list, err = pods.List(ctx, metav1.ListOptions{LabelSelector: selector}); err != nil {
				return err
			}
		}
		if len(list.Items) == 0 {
			if target.GetPowerStatus().State == v1alpha1.StateAsleep {
				return fmt.Errorf("%s is asleep, and its logs went with its pods; to start it, run: dormouse wake %s", nameOf(target), target.GetName())
			}
			return fmt.Errorf("there are no pods: %s", summary(target))
		}
		return s.printLogs(ctx, pods, list.Items, options)
	})
}

// printLogs prints containers one after another or, when following, all at once.
func (s *session) printLogs(ctx context.Context, api corev1client.PodInterface, pods []corev1.Pod, options corev1.PodLogOptions) error {
	var streams sync.WaitGroup
	var mu sync.Mutex
	var failures []error
	for _, pod := range pods {
		containers := pod.Spec.Containers
		if options.Container != "" {
			containers = []corev1.Container{{Name: options.Container}}
		}
		for _, container := range containers {
			prefix, options := "", options
			if options.Container = container.Name; len(pods) > 1 || len(containers) > 1 {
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
