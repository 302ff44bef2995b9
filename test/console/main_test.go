//go:build linux

// Package console tests the web UI in Chromium, served by the real command, against a real API server with the controller and a gateway.
// There is no kubelet: where a test needs a pod to answer, it listens at that pod's address itself.
package console

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// userVariable remembers who started the tests, since everyone is root in a sandbox.
const userVariable = "DORMOUSE_TEST_NOT_ROOT"

var (
	plane   *kit.Plane
	gateway *kit.Server
	// host is nil without root.
	host *kit.Host
)

func TestMain(m *testing.M) {
	kit.Exit(setUpAndRun(context.Background(), m))
}

func setUpAndRun(ctx context.Context, m *testing.M) (int, error) {
	root := os.Geteuid() == 0 && os.Getenv(userVariable) == ""
	tools, err := kit.Prepare(ctx, kit.Chromium, kit.ADB, kit.Nsenter)
	if err == nil && root {
		_, err = kit.PrepareGuests(ctx)
	} else if err == nil {
		err = os.Setenv(userVariable, "1")
	}
	if err != nil {
		return 1, err
	}
	if root {
		sandbox.EnterWhole()
	} else {
		sandbox.Enter()
	}
	plane, err = kit.StartPlane(ctx, tools, true, append(kit.AndroidValues, kit.MachinesOn, kit.ConsoleValues, "--set=families.devenvs=true,families.previews=true")...)
	if err != nil {
		return 1, err
	}
	defer plane.Stop()
	if root {
		// Chromium drops its requests whenever the machine gains an address. So every link is made before it starts,
		// and has no IPv6, whose addresses come seconds later.
		if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0); err != nil && !os.IsNotExist(err) {
			return 1, err
		}
		rack, err := kit.NewRack(ctx, plane)
		if err != nil {
			return 1, err
		}
		defer rack.Stop()
		host, err = rack.NewHost(ctx, "host")
		if err != nil {
			return 1, err
		}
	}
	if _, err := plane.StartController(ctx, "--previews", "--savings-period=1s", `--share-settings={"domain": "example.com", "tls": true}`); err != nil {
		return 1, err
	}
	gateway, err = plane.StartGateway(ctx, "dormouse-gateway")
	if err != nil {
		return 1, err
	}
	if err := plane.OpenTunnels(ctx, gateway); err != nil {
		return 1, err
	}
	var stop func()
	browser, stop, err = kit.StartBrowser(ctx, tools, string(plane.Dir))
	if err != nil {
		return 1, err
	}
	defer stop()
	return kit.RunTier(m), nil
}

func shared(t *testing.T) *kit.Space {
	t.Parallel()
	return kit.NewSpace(t, plane.Access)
}

// runPods has each new pod with label become ready after a moment, at an address where serve has port.
func runPods(s *kit.Space, label string, port uint16, serve func(net.Listener)) {
	go func() {
		for ; s.Ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			var list corev1.PodList
			_ = s.List(s.Ctx, &list, client.InNamespace(s.Name), client.HasLabels{label})
			for _, pod := range list.Items {
				if pod.Status.PodIP != "" || time.Since(pod.CreationTimestamp.Time) < time.Second {
					continue
				}
				address := sandbox.NextAddress()
				if listener, err := net.Listen("tcp", netip.AddrPortFrom(address, port).String()); err == nil {
					context.AfterFunc(s.Ctx, func() { _ = listener.Close() })
					go serve(listener)
					_ = plane.MarkRunning(s.Ctx, &pod, address)
				}
			}
		}
	}()
}

// runApps is runPods for Applications, which echo on port 80.
func runApps(s *kit.Space) {
	runPods(s, v1alpha1.LabelApplication, 80, func(listener net.Listener) {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	})
}

const sleepyApp = "image: web, port: 80, sleep: {after: 1h, allowFrom: [{cidr: 198.18.0.0/16}]}"

// asleep waits for "KIND/NAME" to run, and puts it to sleep.
func asleep(s *kit.Space, object string) {
	s.T.Helper()
	s.AwaitField(object, ".status.state", "Running")
	s.Text(s.Run("sleep", object))
}

// grant gives a user a ClusterRole in the namespace, and returns the flag that acts as them.
func grant(s *kit.Space, user, role string) string {
	s.T.Helper()
	s.Kube("create", "rolebinding", user+"-"+role, "--clusterrole="+role, "--user="+user)
	s.Eventually(func() error {
		_, err := s.Run("get", "--as="+user)
		return err
	})
	return "--as=" + user
}

// markup would leave an element, and run a script, in a page that took it for HTML.
const markup = `<img id=injected src=x onerror=alert(1)>`
