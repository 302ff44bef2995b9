//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	release "dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/test/internal/kit"
)

// duringTraffic makes one request after another, each on a new connection, while action runs. None may fail.
func (s space) duringTraffic(from *kit.Client, name string, action func()) {
	s.T.Helper()
	url := s.Text(from.Resolve(s.Ctx, name)) + ":8080/"
	done := make(chan struct{})
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer close(done)
	traffic.Go(func() {
		for answered := 0; ; answered++ {
			if _, err := from.Get(s.Ctx, url); err != nil {
				s.T.Errorf("after %d answers: %v", answered, err)
				return
			}
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	action()
}

func (s space) system(args ...string) string {
	s.T.Helper()
	return s.Kube(append([]string{"-n", kit.System}, args...)...)
}

func (s space) awaitSystemPods(component string, want int) {
	s.T.Helper()
	s.Eventually(func() error {
		got := strings.Fields(s.system("get", "pods", "-l", "app.kubernetes.io/component="+component, "-o", "name"))
		if len(got) != want {
			return fmt.Errorf("there are %v, want %d", got, want)
		}
		return nil
	})
}

func TestTurningSleepOnAndOffLosesNothing(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	const sleepOff = "image: IMAGE, port: 8080"
	s.start(from, "web", sleepOff)
	slices := func(want string) {
		s.Eventually(func() error {
			got := s.Kube("get", "endpointslices", "-l", "kubernetes.io/service-name=web",
				"-o", `jsonpath={.items[*].metadata.labels.endpointslice\.kubernetes\.io/managed-by}`)
			if got != want {
				return fmt.Errorf("the slices are those of %q, want %q", got, want)
			}
			return nil
		})
		time.Sleep(2 * time.Second)
	}
	s.duringTraffic(from, "web", func() {
		s.App("web", web)
		slices("dormouse.dev")
		s.App("web", sleepOff)
		slices("endpointslice-controller.k8s.io")
		s.App("web", web)
		slices("dormouse.dev")
	})
	s.get(from, "web-direct:8080/")

	s.sleep("web")
	s.App("web", sleepOff)
	s.duringTraffic(from, "web", func() { slices("endpointslice-controller.k8s.io") })
	s.Gone("application-web", &v1alpha1.WakeRoute{})
}

func TestARollingRestartOfTheGatewayRefusesNobody(t *testing.T) {
	s := alone(t)
	from := s.client(nil)
	s.App("sleeper", web)
	s.start(from, "web", web+", "+allPorts)
	s.sleep("sleeper")
	long := s.dial(from, "web:7000")
	reader := bufio.NewReader(long)
	s.Text(reader.ReadString('\n'))

	s.duringTraffic(from, "web", func() {
		s.system("rollout", "restart", "deployment/dormouse-gateway")
		s.system("rollout", "status", "deployment/dormouse-gateway")
		// One old replica has gone. The other waits for its connection.
		s.awaitSystemPods("gateway", 3)
		s.finish(long, reader, "still here")
		s.awaitSystemPods("gateway", 2)
	})
	s.staysAsleep("sleeper")
	s.get(from, "sleeper:8080/")
}

func TestAwakeTargetsServeThroughAnOutage(t *testing.T) {
	s := alone(t)
	from := s.client(nil)
	s.App("sleeper", web)
	s.start(from, "web", web)
	s.sleep("sleeper")
	held := make(chan error, 1)
	// Kubernetes can leave custom resources behind in a namespace that it is deleting as its API server restarts.
	s.Eventually(func() error {
		if phases := s.Kube("get", "namespaces", "-o", "jsonpath={..phase}"); strings.Contains(phases, "Terminating") {
			return errors.New("an earlier test's namespace is still being deleted")
		}
		return nil
	})

	s.duringTraffic(from, "web", func() {
		s.system("scale", "deployment/dormouse-controller", "--replicas=0")
		s.awaitSystemPods("controller", 0)
		go func() { _, err := from.Get(s.Ctx, "sleeper:8080/"); held <- err }()
		s.AwaitField("wakeroute/application-sleeper", ".status.wakeRequest.source", from.Name)

		// The supervisor starts the API server again after the kill.
		apiServer, err := kit.FindProcess("--client-ca-file=" + cluster.Dir.Path("pki"))
		s.Must(err)
		s.Must(syscall.Kill(apiServer, syscall.SIGSTOP))
		time.Sleep(5 * time.Second)
		s.Must(syscall.Kill(apiServer, syscall.SIGKILL))
		s.Eventually(func() error {
			_, err := s.Kubectl(s.Ctx, "", "-n", kit.System, "scale", "deployment/dormouse-controller", "--replicas=2")
			return err
		})
		s.Must(<-held)
	})
	s.system("rollout", "status", "deployment/dormouse-controller")
}

func TestUninstallLeavesEverythingRunningAndReachable(t *testing.T) {
	s := alone(t)
	from := s.client(nil)
	s.Kube("create", "deployment", "theirs", "--image="+kit.WorkloadImage)
	s.App("adopted", "workloadRef: {kind: Deployment, name: theirs}, port: 8080, sleep: {after: 1h}")
	s.App("db", web+", storage: {mountPath: /data, size: 1Gi}")
	s.start(from, "busy", web)
	s.awaitReady(from, "db", 8080)
	s.get(from, "db:8080/write?file=/data/note&text=kept")

	values := t.TempDir() + "/values.yaml"
	s.Must(os.WriteFile(
		values,
		[]byte(s.Text(kit.Output(s.Command(s.Ctx, s.Path(kit.Helm), "get", "values", "dormouse", "-n", kit.System, "-o", "yaml")))),
		0o600,
	))
	for _, tool := range []struct{ path, uninstall, install string }{
		{s.Dormouse, "uninstall", "install"},
		{s.Path(kit.Helm), "uninstall dormouse", "install dormouse ../../deploy/chart --wait"},
	} {
		// Both run the same hooks, so a quick run tries only the first.
		if testing.Short() && tool.path != s.Dormouse {
			continue
		}
		t.Log("with", tool.path)
		run := func(command string, more ...string) {
			s.Text(kit.Output(s.Command(s.Ctx, tool.path, append(append(strings.Fields(command), "-n", kit.System), more...)...)))
		}
		s.sleep("db")
		s.sleep("adopted")
		s.Object("Network", "lan", "")
		s.Object("Disk", "kept", "resources: {storage: 1Mi}, immediate: true")
		s.AwaitText("network/lan", ".metadata.finalizers", "dormouse.dev")
		s.AwaitText("disk/kept", ".metadata.finalizers} {.status.host.sizeBytes", "dormouse.dev", "1048576")
		s.duringTraffic(from, "busy", func() {
			run(tool.uninstall)
			s.awaitSystemPods("gateway", 0)
		})
		s.Contains(s.get(from, "db:8080/read?file=/data/note"), "kept")
		s.Contains(s.get(from, "adopted:8080/"), "theirs-")
		s.Must(errors.Join(
			s.FieldIs("application/adopted", ".metadata.finalizers", "")(),
			s.FieldIs("application/db", ".spec.sleep.after", "1h")(),
		))
		s.Kube("delete", "network/lan", "--timeout=10s")
		_, err := os.Stat(cluster.Dir.Path("machines", "disks", s.Text(s.Field("disk/kept", ".status.id"))))
		s.Must(errors.Join(err, s.FieldIs("disk/kept", ".metadata.finalizers", "")()))

		s.duringTraffic(from, "busy", func() {
			run(tool.install, "-f", values)
			for _, name := range []string{"db", "adopted", "busy"} {
				s.AwaitField("service/"+name, ".spec.selector", "")
			}
		})
	}
}

func TestAnInterruptedInstallOrUninstallIsMendedByAnInstall(t *testing.T) {
	kit.Slow(t, "it installs several times")
	s := alone(t)
	s.App("web", web)
	for _, c := range []struct{ command, leaves string }{{"install", "pending-upgrade"}, {"uninstall", "uninstalling"}} {
		interrupted := s.Command(s.Ctx, s.Dormouse, c.command)
		s.Must(interrupted.Start())
		s.Must(kit.Eventually(s.Ctx, kit.Timeout, func() error {
			if status, err := release.Status(s.Ctx, s, kit.System); status != c.leaves {
				return errors.Join(err, fmt.Errorf("the release is %s", status))
			}
			return interrupted.Process.Kill()
		}))
		s.Refused(interrupted.Wait(), "killed")
		said, _ := s.CLI(s.Ctx, "doctor", "cluster")
		s.Contains(said, "failure", "release")

		s.Text(s.CLI(s.Ctx, install...))
		// If the controller has rolled, the next takes the lead a moment later.
		s.Eventually(func() error {
			if said, err := s.CLI(s.Ctx, "doctor", "cluster"); err != nil {
				return fmt.Errorf("after an interrupted %s and an install: %w\n%s", c.command, err, said)
			}
			return nil
		})
		s.AwaitField("wakeroute/application-web", ".status.conditions[0].status", "True")
		s.sleep("web")
	}
}
