//go:build linux

package api

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// caller is a client with an address of its own.
type caller struct {
	*kit.Space
	address netip.Addr
}

// newCaller returns a client that the cluster knows as a pod of the namespace.
func newCaller(s *kit.Space) caller {
	s.T.Helper()
	c := caller{s, sandbox.NextAddress()}
	c.register()
	return c
}

func (c caller) register() {
	c.T.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: c.Name, GenerateName: "caller-"}}
	c.Must(plane.CreatePod(c.Ctx, pod))
	c.Must(plane.MarkRunning(c.Ctx, pod, c.address))
}

// entrance waits until an Application is published, and returns its first port on one of the gateways.
func entrance(s *kit.Space, name string, replica int) netip.AddrPort {
	s.T.Helper()
	ports, err := plane.Entrance(s.Ctx, s.Key("application-"+name), gateways[replica])
	s.Must(err)
	return ports[0]
}

// call is one connection that has sent a line.
type call struct {
	net.Conn
	// err is set if it was reset before it could.
	err error
}

func (c caller) send(to netip.AddrPort, line string) call {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: c.address.AsSlice()}}).DialContext(c.Ctx, "tcp", to.String())
	if err != nil {
		return call{err: err}
	}
	c.T.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(kit.Timeout))
	_, err = io.WriteString(conn, line+"\n")
	return call{conn, err}
}

func (c call) answer() (string, error) {
	if c.err != nil {
		return "", c.err
	}
	return bufio.NewReader(c).ReadString('\n')
}

// all reads until the connection ends.
func (c call) all() (string, error) {
	if c.err != nil {
		return "", c.err
	}
	text, err := io.ReadAll(c)
	return string(text), err
}

func (c call) wantReset() error {
	if answer, err := c.answer(); !errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("got %q, %w; want a reset", answer, err)
	}
	return nil
}

// nextPod waits for the controller manager to make a pod of an Application that has no address yet.
func nextPod(s *kit.Space, name string) *corev1.Pod {
	s.T.Helper()
	return nextPodWith(s, v1alpha1.LabelApplication, name)
}

func nextPodWith(s *kit.Space, label, name string) (pod *corev1.Pod) {
	s.T.Helper()
	s.Eventually(func() error {
		var list corev1.PodList
		err := s.List(s.Ctx, &list, client.InNamespace(s.Name), client.MatchingLabels{label: name})
		for i := range list.Items {
			pod = &list.Items[i]
			if pod.Status.PodIP == "" && pod.DeletionTimestamp == nil {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%s has no new pod", name))
	})
	return pod
}

func listen(s *kit.Space, address netip.Addr, port uint16) net.Listener {
	s.T.Helper()
	listener, err := new(net.ListenConfig).Listen(s.Ctx, "tcp", netip.AddrPortFrom(address, port).String())
	s.Must(err)
	s.T.Cleanup(func() { _ = listener.Close() })
	return listener
}

func echo(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

// runEcho makes an Application's next pod ready, with an echo server on port 80.
func runEcho(s *kit.Space, name string) {
	s.T.Helper()
	address := sandbox.NextAddress()
	go echo(listen(s, address, 80))
	s.Must(plane.MarkRunning(s.Ctx, nextPod(s, name), address))
}

func metric(s *kit.Space, server *kit.Server, name string, labels ...string) int {
	s.T.Helper()
	return int(kit.Sum(s.Text(kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, server.MetricsURL())), name, labels...))
}

func refusals(s *kit.Space, reason string) int {
	return metric(s, gateways[0], "dormouse_gateway_refused_connections_total", `reason="`+reason+`"`)
}

func awaitHeld(s *kit.Space, want int) {
	s.T.Helper()
	s.Eventually(func() error {
		if held := metric(s, gateways[0], "dormouse_gateway_held_connections"); held != want {
			return fmt.Errorf("%d connections are held, want %d", held, want)
		}
		return nil
	})
}
