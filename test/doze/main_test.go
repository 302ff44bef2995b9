//go:build linux

// Package doze tests dozing on the local cluster, which has a swap file for that.
package doze

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

var cluster *kit.Cluster

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("slow: it needs a cluster of its own, with swap")
		return
	}
	kit.Tier{Programs: []programs.Program{kit.Busybox, kit.ADB}, Swap: 4 << 30, SetUp: setUp}.Main(m)
}

var install = append([]string{"install", "--set=families.machines=false"}, kit.AndroidValues...)

func setUp(ctx context.Context, started *kit.Cluster) error {
	cluster = started
	_, err := cluster.CLI(ctx, install...)
	return err
}

type space struct{ *kit.Space }

// shared returns a namespace for a test that runs beside others.
func shared(t *testing.T) space {
	t.Parallel()
	return alone(t)
}

// alone returns a namespace for a test that disturbs the cluster.
func alone(t *testing.T) space { return space{kit.NewSpace(t, cluster.Access)} }

const (
	awakeRequests = `{"cpu":"50m","memory":"256Mi"}`
	burstable     = "resources: {requests: " + awakeRequests + "}"
	dozesOnly     = "sleep: {dozeAfter: 2s, after: never}"
)

// podSpec returns the spec of a pod that holds about 80 MiB. more has further fields of its container.
func podSpec(more string) string {
	return `containers: [{name: main, image: ` + kit.WorkloadImage + `, args: [heap, "500000"], ` + more + `,
	  startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60},
	  livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 2}}]`
}

// start applies an Application whose pods have the label run=NAME.
func (s space) start(name, sleep, container string) {
	s.T.Helper()
	s.startWithPodSpec(name, sleep, podSpec(container))
}

func (s space) startWithPodSpec(name, sleep, spec string) {
	s.T.Helper()
	s.App(name, sleep+`, deploymentConfig: {service: {ports: [{name: http, port: 8080}, {name: echo, port: 7000}]}, deployment: {
	  selector: {matchLabels: {run: `+name+`}}, template: {metadata: {labels: {run: `+name+`}}, spec: {`+spec+`}}}}`)
}

// startPlain applies a Deployment and its Service, which know nothing of Dormouse.
func (s space) startPlain(name, morePodSpec string) {
	s.T.Helper()
	s.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {run: %[1]s}},
  template: {metadata: {labels: {run: %[1]s}}, spec: {%[2]s, %[3]s}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {run: %[1]s}, ports: [{name: http, port: 8080}]}}
`, name, strings.Join(strings.Fields(podSpec(burstable)), " "), morePodSpec))
}

func (s space) client() *kit.Client {
	s.T.Helper()
	from, err := cluster.NewClient(s.Ctx, s.Name, nil)
	s.Must(err)
	return from
}

// get waits for kube-proxy, and so is not for a request that must succeed at once.
func (s space) get(from *kit.Client, url string) (answer string) {
	s.T.Helper()
	s.Eventually(func() (err error) {
		answer, err = from.Get(s.Ctx, url)
		return err
	})
	return answer
}

// pod waits until there is exactly one with the label run=NAME.
func (s space) pod(name string) *corev1.Pod {
	s.T.Helper()
	var list corev1.PodList
	s.Eventually(func() error {
		if err := s.List(s.Ctx, &list, client.InNamespace(s.Name), client.MatchingLabels{"run": name}); err != nil || len(list.Items) == 1 {
			return err
		}
		return fmt.Errorf("%s has %d pods", name, len(list.Items))
	})
	return &list.Items[0]
}

const granted = ".status.containerStatuses[0].resources.requests"

// awaitShrunk waits until the kubelet has lowered a pod's request for resource.
func (s space) awaitShrunk(pod *corev1.Pod, resource corev1.ResourceName) {
	s.T.Helper()
	awake := map[corev1.ResourceName]string{"cpu": "50m", "memory": "256Mi"}[resource]
	s.Eventually(func() error {
		request, err := s.Field("pod/"+pod.Name, granted+"."+string(resource))
		if err == nil && (request == awake || request == "") {
			err = fmt.Errorf("pod %s requests %q of %s", pod.Name, request, resource)
		}
		return err
	})
}

// awaitRestored waits until nothing shows that a pod has dozed.
func (s space) awaitRestored(pod *corev1.Pod) {
	s.T.Helper()
	s.AwaitField("pod/"+pod.Name, granted, awakeRequests)
	s.AwaitField("pod/"+pod.Name, ".spec.containers[0].resources.requests", awakeRequests)
	s.AwaitField("pod/"+pod.Name, ".metadata.annotations", "")
}

// wantUndisturbed fails the test if a pod has been replaced or restarted, or has failed a liveness probe.
func (s space) wantUndisturbed(pod *corev1.Pod) {
	s.T.Helper()
	s.Must(s.FieldIs("pod/"+pod.Name, ".metadata.uid}{.metadata.deletionTimestamp", string(pod.UID))())
	s.Must(s.FieldIs("pod/"+pod.Name, ".status.containerStatuses[0].restartCount", "0")())
	if events := s.Kube("get", "events", "--field-selector=involvedObject.name="+pod.Name); strings.Contains(events, "Liveness") {
		s.T.Fatal(events)
	}
}

func (s space) resident(pod *corev1.Pod) float64 {
	s.T.Helper()
	resident, err := cluster.ResidentMiB(pod)
	s.Must(err)
	return resident
}

// awaitPagedOut waits until a pod holds less than half of its heap.
func (s space) awaitPagedOut(pod *corev1.Pod) {
	s.T.Helper()
	s.Eventually(func() error {
		if resident := s.resident(pod); resident > 35 {
			return fmt.Errorf("pod %s holds %.0f MiB", pod.Name, resident)
		}
		return nil
	})
}

// use keeps an object in use until the returned function is called.
func (s space) use(from *kit.Client, url string) (stop func()) {
	ctx, cancel := context.WithCancel(s.Ctx)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			_, _ = from.Get(ctx, url)
		}
	}()
	return cancel
}

func (s space) system(args ...string) {
	s.T.Helper()
	s.Text(s.Kubectl(context.WithoutCancel(s.Ctx), "", append([]string{"-n", kit.System}, args...)...))
}
