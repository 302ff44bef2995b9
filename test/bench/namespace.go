//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	namespaceRounds = 10
	// groupNamespace has the shop in a SleepGroup, and handNamespace has it in none.
	groupNamespace, handNamespace = "grouped", "by-hand"
	visitorNamespace              = "visitor"
	handPoll                      = 10 * time.Millisecond
)

var threeNodes = state.Shape{Nodes: 3, Offline: true}

func namespace(ctx context.Context, cluster *kit.Cluster) (figures []figure, err error) {
	if err := cluster.NewNamespace(ctx, visitorNamespace); err != nil {
		return nil, err
	}
	from, err := cluster.NewClientOn(ctx, "dormouse-2", visitorNamespace, nil)
	if err != nil {
		return nil, err
	}
	for _, measure := range []func(context.Context, *kit.Cluster, *kit.Client) ([]figure, error){
		groupWakes, observedThroughput, routeChanges, agentCost,
	} {
		more, err := measure(ctx, cluster, from)
		if err != nil {
			return nil, err
		}
		log.Print(more)
		figures = append(figures, more...)
	}
	return figures, nil
}

// shop is the example chart in one namespace.
type shop struct {
	*kit.Cluster
	namespace string
	from      *kit.Client
}

func groupWakes(ctx context.Context, cluster *kit.Cluster, from *kit.Client) ([]figure, error) {
	grouped := shop{cluster, groupNamespace, from}
	byHand := shop{cluster, handNamespace, from}
	for _, one := range []shop{grouped, byHand} {
		if err := cluster.UpgradeShop(ctx, one.namespace, "--create-namespace", "--wait", "--timeout=3m"); err != nil {
			return nil, err
		}
	}
	_, err := cluster.CLI(ctx, "adopt", "namespace/"+groupNamespace, "--after=1h")
	if err := errors.Join(err, grouped.stop(ctx), byHand.stop(ctx)); err != nil {
		return nil, err
	}

	turn := 0
	seconds, err := alternate(namespaceRounds, grouped, byHand, func(side shop) (float64, error) {
		// As in wake, each side starts at the same points of the kubelet's second.
		time.Sleep(time.Second + time.Duration(turn/2)*time.Second/namespaceRounds)
		turn++
		wake := side.wakeByHand
		if side == grouped {
			wake = func(ctx context.Context) error { return side.visit(ctx, "web."+side.namespace+":80/") }
		}
		started := time.Now()
		err := wake(ctx)
		took := time.Since(started).Seconds()
		log.Printf("%s %.3fs", side.namespace, took)
		return took, errors.Join(err, side.stop(ctx))
	})
	if err != nil {
		return nil, err
	}
	return []figure{
		{"wake_ratio", median(seconds[0]) / median(seconds[1]), atMost(1.15)},
		{"wake_seconds", median(seconds[0]), nil},
		{"by_hand_seconds", median(seconds[1]), nil},
	}, nil
}

func (s shop) visit(ctx context.Context, url string) error {
	answer, err := s.from.Get(ctx, url)
	if err == nil && !strings.HasPrefix(answer, kit.ShopAnswer) {
		err = fmt.Errorf("%s answers %q", url, answer)
	}
	return err
}

// wakeByHand starts each part as early as it can without crashing: only the API and the worker wait, until the names of
// their stores lead somewhere. It then polls the web server's own address.
func (s shop) wakeByHand(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := s.scale(ctx, 1, "db", "cache", "web"); err != nil {
		return err
	}
	for _, store := range []string{"db", "cache"} {
		if _, err := s.awaitPod(ctx, store, pods.Ready); err != nil {
			return err
		}
	}
	if err := s.scale(ctx, 1, "api", "worker"); err != nil {
		return err
	}
	web, err := s.awaitPod(ctx, "web", func(pod *corev1.Pod) bool { return pod.Status.PodIP != "" })
	for ; err == nil; err = ctx.Err() {
		attempt, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		failure := s.visit(attempt, web.Status.PodIP+":8080/")
		cancel()
		if failure == nil {
			return nil
		}
		time.Sleep(handPoll)
	}
	return err
}

func (s shop) awaitPod(ctx context.Context, part string, matches func(*corev1.Pod) bool) (*corev1.Pod, error) {
	events, err := s.Watch(ctx, &corev1.PodList{}, client.InNamespace(s.namespace), client.MatchingLabels{"app": part}, remote.FromCache())
	if err != nil {
		return nil, err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && matches(pod) {
			return pod, nil
		}
	}
	return nil, fmt.Errorf("the watch of %s ended", part)
}

func (s shop) scale(ctx context.Context, replicas int32, parts ...string) (err error) {
	for _, part := range parts {
		name := metav1.ObjectMeta{Namespace: s.namespace, Name: part}
		workload := client.Object(&appsv1.Deployment{ObjectMeta: name})
		if part == "db" {
			workload = &appsv1.StatefulSet{ObjectMeta: name}
		}
		scale := &autoscalingv1.Scale{ObjectMeta: name, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
		err = errors.Join(err, s.SubResource("scale").Update(ctx, workload, client.WithSubResourceBody(scale)))
	}
	return err
}

// stop returns once no pod is left.
func (s shop) stop(ctx context.Context) (err error) {
	if s.namespace == groupNamespace {
		_, err = s.Kubectl(ctx, "", "wait", "-n", s.namespace, "sleepgroup/"+s.namespace, "--for=jsonpath={.status.state}=Running")
		_, sleepErr := s.CLI(ctx, "sleep", "-n", s.namespace, s.namespace)
		err = errors.Join(err, sleepErr)
	} else {
		err = s.scale(ctx, 0, "web", "api", "worker", "cache", "db")
	}
	return errors.Join(err, kit.Eventually(ctx, time.Minute, func() error {
		var list corev1.PodList
		err := s.List(ctx, &list, client.InNamespace(s.namespace))
		if slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return pod.Labels["app"] != "" }) {
			return errors.New("its pods are still there")
		}
		return err
	}))
}
