package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// ErrNoPods means that there is nothing to read logs from.
var ErrNoPods = errors.New("there are no pods")

// CopyLogs copies the logs of the selected pods' containers. It copies one container after another, or all at once when
// following.
func (c *Cluster) CopyLogs(ctx context.Context, to io.Writer, namespace, selector string, options corev1.PodLogOptions) error {
	core, err := corev1client.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	api := core.Pods(namespace)
	list, err := api.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	if len(list.Items) == 0 {
		return ErrNoPods
	}
	var streams sync.WaitGroup
	var mu sync.Mutex
	var failures []error
	for _, pod := range list.Items {
		containers := worthReading(&pod)
		if options.Container != "" {
			containers = []corev1.Container{{Name: options.Container}}
		}
		for _, container := range containers {
			options := options
			options.Container = container.Name
			prefix := ""
			if len(list.Items) > 1 || len(containers) > 1 {
				prefix = "[" + pod.Name + "/" + container.Name + "] "
			}
			streams.Go(func() {
				stream, err := api.GetLogs(pod.Name, &options).Stream(ctx)
				if err == nil {
					defer stream.Close()
					err = copyLines(to, stream, prefix, &mu)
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

// worthReading returns the containers that a reader wants if they name none. While an init container keeps the others from
// starting, that is the one.
func worthReading(pod *corev1.Pod) []corev1.Container {
	longRunning := pods.LongRunning(&pod.Spec)
	for _, status := range pod.Status.InitContainerStatuses {
		isIt := func(container corev1.Container) bool { return container.Name == status.Name }
		hasSucceeded := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		isStartedSidecar := slices.ContainsFunc(longRunning, isIt) && ptr.Deref(status.Started, false)
		if !hasSucceeded && !isStartedSidecar && pod.Status.Phase != corev1.PodRunning {
			return []corev1.Container{{Name: status.Name}}
		}
	}
	return longRunning
}

func copyLines(to io.Writer, from io.Reader, prefix string, mu *sync.Mutex) error {
	lines := bufio.NewReader(from)
	for {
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

// CopyLogsOf copies the logs of target's pods. If it has none, the error says why.
func (c *Cluster) CopyLogsOf(ctx context.Context, to io.Writer, target v1alpha1.Sleepable, options corev1.PodLogOptions) error {
	selectorOf := cmp.Or(kinds.Of(target).Backend, &kinds.Backend{}).PodSelector
	if selectorOf == nil {
		return fmt.Errorf("%s has no pods of its own", power.NameOf(target))
	}
	if selector := selectorOf(target); selector != "" {
		if err := c.CopyLogs(ctx, to, target.GetNamespace(), selector, options); !errors.Is(err, ErrNoPods) {
			return err
		}
	}
	if target.GetPowerStatus().State == v1alpha1.StateAsleep {
		return fmt.Errorf("%s is asleep, and its logs went with its pods; to start it, run: dormouse wake %s",
			power.NameOf(target), target.GetName())
	}
	return fmt.Errorf("%w: %s", ErrNoPods, power.Summary(target))
}
