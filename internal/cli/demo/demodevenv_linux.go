package demo

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/devenvs"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/power"
)

const tryDevenv = `dormouse devenv shell mine -- kubectl get configmaps
  dormouse install                        # adds what workers need
  dormouse devenv scale mine --workers 1
  dormouse devenv shell mine -- kubectl run hello --image=dormouse.invalid/busybox:1 -it --rm`

// showCluster makes a cluster, stores something in it with the real kubectl, and reads that back after a sleep.
func showCluster(ctx context.Context, s *command.Session, dir state.Dir) (next string, err error) {
	c, err := s.Connect()
	if err != nil {
		return "", err
	}
	env := &v1alpha1.Devenv{}
	example := strings.NewReplacer("after: 30m", "after: 5s", "workerReplicas: 1", "workerReplicas: 0").Replace(examples.Devenv)
	if err := applyExample(ctx, c, example); err != nil {
		return "", err
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "mine"}, env); err != nil {
		return "", err
	}
	kubectl := func(line string) error {
		var output strings.Builder
		started := time.Now()
		quiet := &command.Session{Out: &output, Err: s.Err, Flags: s.Flags}
		err := devenvs.RunInDevenv(ctx, quiet, c, env, append([]string{dir.Path("bin", "kubectl")}, strings.Fields(line)...)...)
		if err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "kubectl %s ... %s (%s)\n", line, strings.TrimSpace(output.String()), command.Seconds(time.Since(started)))
		return nil
	}
	note := fmt.Sprint("note-", time.Now().Unix())
	if err := s.AwaitReady(ctx, c, env, demoTimeout); err != nil {
		return "", err
	}
	if err := kubectl("create configmap " + note); err != nil {
		return "", err
	}
	asleep, err := awaitState(ctx, c, env, v1alpha1.StateAsleep)
	if err != nil {
		return "", err
	}
	var pods corev1.PodList
	err = c.List(ctx, &pods, client.InNamespace(env.Namespace), client.MatchingLabels{v1alpha1.LabelDevenv: env.Name})
	if err != nil {
		return "", err
	}
	fmt.Fprintf(s.Out, "%s   Asleep    %s, %d pods\n", power.NameOf(env), asleep.Why, len(pods.Items))
	return tryDevenv, kubectl("get configmap " + note + " -o name")
}
