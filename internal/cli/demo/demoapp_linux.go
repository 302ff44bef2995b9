package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/power"
)

const tryHello = `dormouse get
  dormouse connect hello &
  curl http://127.0.0.1:8080/
  dormouse status hello
  kubectl get pods --watch`

func showApplication(ctx context.Context, s *command.Session, _ state.Dir) (next string, err error) {
	return tryHello, showSleepAndWake(ctx, s)
}

func showSleepAndWake(ctx context.Context, s *command.Session) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := s.Connect()
	if err != nil {
		return err
	}
	hello := &v1alpha1.Application{}
	if err := applyExample(ctx, c, examples.Hello); err != nil {
		return err
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "hello"}, hello); err != nil {
		return err
	}
	url, err := forwardHTTP(ctx, c, hello)
	if err != nil {
		return err
	}

	// The demo prints its own account to standard output, so discard the progress of the waits.
	quiet := &command.Session{Err: io.Discard}
	await := func(want v1alpha1.State) (*v1alpha1.PowerStatus, error) {
		return awaitState(ctx, c, hello, want)
	}
	if _, err := timedGet(ctx, url); err != nil {
		return err
	}
	if _, err := await(v1alpha1.StateRunning); err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "%s   Running\n", power.NameOf(hello))
	took, err := timedGet(ctx, url)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "GET %s ... 200 in %s\n", url, took.Round(time.Millisecond))

	status, err := await(v1alpha1.StateAsleep)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	if err := quiet.Await(ctx, demoTimeout, func(ctx context.Context) (string, error) {
		err := c.List(ctx, &pods, client.InNamespace(hello.Namespace), client.MatchingLabels{v1alpha1.LabelApplication: hello.Name})
		if err != nil || len(pods.Items) == 0 {
			return "", err
		}
		return "its last pod is still being removed", nil
	}); err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "%s   Asleep    %s, %d pods\n", power.NameOf(hello), status.Why, len(pods.Items))

	took, err = timedGet(ctx, url)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "GET %s ... 200 in %s (woke %s)\n", url, took.Round(10*time.Millisecond), power.NameOf(hello))
	status, err = await(v1alpha1.StateRunning)
	if err != nil {
		return err
	}
	if status.LastWake == nil {
		return errors.New("the application answered, but no wake was recorded")
	}
	fmt.Fprintf(s.Out, "%s   Running   %s\n", power.NameOf(hello), power.DescribeWake(*status.LastWake))
	return nil
}
