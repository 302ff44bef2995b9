//go:build linux

// Package nodes tests on a local cluster like a team's own: three nodes, two IP families, Traefik in front, and
// NetworkPolicies enforced.
package nodes

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

const first, second, third = "dormouse", "dormouse-2", "dormouse-3"

var cluster *kit.Cluster

// Each node has one replica of the gateway.
var install = []string{
	"install",
	"--set=families.machines=false,families.devenvs=false,users.portForward=true",
	"--set=gateway.replicas=3,gateway.lingerSeconds=5,gateway.networkPolicies=true",
	"--set=gateway.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].topologyKey=kubernetes.io/hostname",
	`--set=gateway.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].labelSelector.matchLabels.` +
		`app\.kubernetes\.io/component=gateway`,
}

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("slow: it starts a cluster of three nodes")
		return
	}
	shape := state.Shape{Nodes: 3, DualStack: true}
	kit.Tier{Programs: []programs.Program{iptables, kit.Helm}, Shape: shape, HasIngress: true, SetUp: setUp}.Main(m)
}

func setUp(ctx context.Context, started *kit.Cluster) error {
	cluster = started
	if err := installGatewayAPI(ctx); err != nil {
		return err
	}
	_, err := cluster.CLI(ctx, install...)
	return err
}

type space struct{ *kit.Space }

// shared returns a namespace for a test that runs beside others.
func shared(t *testing.T) space {
	t.Parallel()
	return alone(t)
}

// alone returns a namespace for a test that disturbs the cluster, or a further one for any test.
func alone(t *testing.T, suffix ...string) space {
	return space{kit.NewSpace(t, cluster.Access, suffix...)}
}

// clientOn starts a pod on a node, to connect from.
func (s space) clientOn(node string, labels map[string]string) *kit.Client {
	s.T.Helper()
	from, err := cluster.NewClientOn(s.Ctx, node, s.Name, labels)
	s.Must(err)
	return from
}

// serverOn returns the spec of an Application that runs the workload on a node. service adds to its Service's spec.
func serverOn(node, service string, args ...string) string {
	return fmt.Sprintf(`deploymentConfig: {service: {ports: [{name: http, port: 8080}], %s}, deployment: {template: {spec: {
	  nodeSelector: {kubernetes.io/hostname: %s},
	  containers: [{name: main, image: %s, args: [%s], readinessProbe: {periodSeconds: 1, httpGet: {port: 9090}}}]}}}}`,
		service, node, kit.WorkloadImage, strings.Join(args, ", "))
}

// start applies an Application, and waits until from gets an answer from it.
func (s space) start(from *kit.Client, name, spec string) {
	s.T.Helper()
	s.App(name, spec)
	s.AwaitField("application/"+name, `.status.conditions[?(@.type=="Ready")].status`, "True")
	s.awaitAnswer(from, name+"."+s.Name+":8080/")
}

func (s space) awaitAnswer(from *kit.Client, url string) {
	s.T.Helper()
	s.Eventually(func() error { return s.try(from, url) })
}

// try makes one request, and does not wait long for a packet that a policy has dropped.
func (s space) try(from *kit.Client, url string) error {
	ctx, cancel := context.WithTimeout(s.Ctx, 10*time.Second)
	defer cancel()
	_, err := from.Get(ctx, url)
	return err
}

func (s space) sleep(name string) {
	s.T.Helper()
	s.Text(s.Run("sleep", name))
}

func (s space) system(args ...string) string {
	s.T.Helper()
	return s.Text(s.Kubectl(context.WithoutCancel(s.Ctx), "", append([]string{"-n", kit.System}, args...)...))
}

// duringTraffic runs work while from opens a new connection to url twenty times a second, and never retries. It fails the
// test if any of those fails.
func (s space) duringTraffic(from *kit.Client, url string, work func()) {
	s.T.Helper()
	s.T.Log("the traffic begins")
	began := time.Now()
	stop, cancel := context.WithCancel(s.Ctx)
	var requests sync.WaitGroup
	defer requests.Wait()
	defer cancel()
	requests.Go(func() {
		for ; stop.Err() == nil; time.Sleep(50 * time.Millisecond) {
			requests.Go(func() {
				if err := s.try(from, url); err != nil && stop.Err() == nil {
					s.T.Errorf("a connection was lost after %s: %v", time.Since(began), err)
					cancel()
				}
			})
		}
	})
	work()
	// kube-proxy and the network plugin may yet be catching up.
	time.Sleep(3 * time.Second)
	s.Must(s.try(from, url))
}
