//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	// The kubelet reports a pod's address at its next look, which comes once a second. So the times spread evenly
	// over a second, and their median moves in steps of a second over wakeRounds. A step must be well within the target.
	wakeRounds = 40
	// serviceEvery is how seldom the ways through a Service are timed. They are far from their target.
	serviceEvery  = 4
	wakeNamespace = "wake"
	floorPoll     = 5 * time.Millisecond
)

// unprobed has no readiness probe, so its Service takes it before it may be listening. That
// is the quickest that a Service can be. The other pods are all the same, with the quickest probe.
const unprobed = "unprobed"

func wakeTemplate(name string) string {
	probe := ", readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}"
	if name == unprobed {
		probe = ""
	}
	return fmt.Sprintf(
		"selector: {matchLabels: {run: %s}}, template: {metadata: {labels: {run: %[1]s}}, spec: {containers: [{name: app, image: %s%s}]}}",
		name, kit.WorkloadImage, probe)
}

type waker struct {
	*kit.Cluster
	from *kit.Client
	// serviceIP spares the timings a DNS query.
	serviceIP map[string]string
}

func wake(ctx context.Context, cluster *kit.Cluster) ([]figure, error) {
	w := waker{Cluster: cluster, serviceIP: map[string]string{}}
	if err := w.setUp(ctx); err != nil {
		return nil, err
	}
	wakeUp := func() error { return w.firstByte(ctx, w.serviceIP["sleeper"], time.Minute) }
	putToSleep := func() error {
		_, err := w.CLI(ctx, "sleep", "-n", wakeNamespace, "sleeper", "--wait=false")
		return err
	}
	scaleDown := func(name string) func() error {
		return func() error { return w.scale(ctx, name, 0) }
	}
	ways := []struct {
		name        string
		every       int
		start, stop func() error
		seconds     []float64
	}{
		{name: "sleeper", every: 1, start: wakeUp, stop: putToSleep},
		{name: "floor", every: 1, start: func() error { return w.byPodIP(ctx) }, stop: scaleDown("floor")},
		{name: "served", every: serviceEvery, start: func() error { return w.byService(ctx, "served") }, stop: scaleDown("served")},
		{name: unprobed, every: serviceEvery, start: func() error { return w.byService(ctx, unprobed) }, stop: scaleDown(unprobed)},
	}
	// Round zero warms up, and is not counted.
	for round := range wakeRounds + 1 {
		for i := range ways {
			way := &ways[(round+i)%len(ways)]
			if round%way.every != 0 {
				continue
			}
			// The kubelet looks at its containers once a second, and the last pod's end has put us in
			// step with that. Each way starts at the same points of that second, after kube-proxy has rested.
			time.Sleep(time.Second + time.Duration(round)*time.Second/wakeRounds)
			started := time.Now()
			if err := way.start(); err != nil {
				return nil, err
			}
			if round > 0 {
				way.seconds = append(way.seconds, time.Since(started).Seconds())
			}
			log.Printf("round %d: %s %.3fs", round, way.name, time.Since(started).Seconds())
			if err := errors.Join(way.stop(), w.awaitNoPod(ctx, way.name)); err != nil {
				return nil, err
			}
		}
	}
	ours := median(ways[0].seconds)
	floor := median(ways[1].seconds)
	service := median(ways[2].seconds)
	bare := median(ways[3].seconds)
	return []figure{
		{"ratio", ours / floor, atMost(1.05)},
		{"ratio_service", ours / service, atMost(0.8)},
		{"ratio_service_unprobed", ours / bare, nil},
		{"wake_seconds", ours, nil},
		{"wake_p95_seconds", percentile(ways[0].seconds, 95), nil},
		{"floor_seconds", floor, nil},
		{"floor_p95_seconds", percentile(ways[1].seconds, 95), nil},
		{"service_seconds", service, nil},
		{"service_unprobed_seconds", bare, nil},
	}, nil
}

func (w *waker) setUp(ctx context.Context) (err error) {
	if err := w.NewNamespace(ctx, wakeNamespace); err != nil {
		return err
	}
	manifest := kit.AppYAML(
		"sleeper",
		"sleep: {after: 1h}, deploymentConfig: {service: {ports: [{port: 8080}]}, deployment: {"+wakeTemplate("sleeper")+"}}",
	)
	for _, name := range []string{"served", unprobed} {
		manifest += fmt.Sprintf(
			"---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {run: %[1]s}, ports: [{port: 8080}]}}\n",
			name)
	}
	for _, name := range []string{"floor", "served", unprobed} {
		manifest += fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 0, %s}}\n",
			name, wakeTemplate(name))
	}
	if err := kit.ApplyYAML(ctx, w, wakeNamespace, manifest); err != nil {
		return err
	}
	w.from, err = w.NewClient(ctx, wakeNamespace, nil)
	if err != nil {
		return err
	}
	if err := w.from.AwaitAddress(ctx, "sleeper:8080"); err != nil {
		return err
	}
	for _, name := range []string{"sleeper", "served", unprobed} {
		w.serviceIP[name], err = w.from.Resolve(ctx, name)
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *waker) byService(ctx context.Context, name string) error {
	if err := w.scale(ctx, name, 1); err != nil {
		return err
	}
	return w.poll(ctx, w.serviceIP[name])
}

func (w *waker) firstByte(ctx context.Context, ip string, dialTimeout time.Duration) error {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := w.from.Dial(dialing, net.JoinHostPort(ip, "8080"))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// poll gives each dial only a moment, so that a dropped SYN does not cost the floor a second.
func (w *waker) poll(ctx context.Context, ip string) error {
	for ctx.Err() == nil {
		next := time.After(floorPoll)
		if w.firstByte(ctx, ip, 2*floorPoll) == nil {
			return nil
		}
		<-next
	}
	return ctx.Err()
}

func (w *waker) byPodIP(ctx context.Context) error {
	pods, err := w.Watch(ctx, &corev1.PodList{}, client.InNamespace(wakeNamespace), client.MatchingLabels{"run": "floor"}, remote.FromCache())
	if err != nil {
		return err
	}
	defer pods.Stop()
	if err := w.scale(ctx, "floor", 1); err != nil {
		return err
	}
	for event := range pods.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && pod.Status.PodIP != "" {
			return w.poll(ctx, pod.Status.PodIP)
		}
	}
	return errors.New("the watch ended before the pod had an address")
}

func (w *waker) scale(ctx context.Context, name string, replicas int) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: wakeNamespace, Name: name}}
	return w.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)))
}

func (w *waker) awaitNoPod(ctx context.Context, name string) error {
	return kit.Eventually(ctx, time.Minute, func() error {
		var pods corev1.PodList
		err := w.List(ctx, &pods, client.InNamespace(wakeNamespace), client.MatchingLabels{"run": name})
		if err != nil || len(pods.Items) == 0 {
			return err
		}
		return fmt.Errorf("%s still has a pod", name)
	})
}
