//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/test/internal/kit"
)

// shutOut checks that from reaches nothing at address, and does not wake the sleeper.
func (s space) shutOut(from *kit.Client, name, address string) {
	s.T.Helper()
	_, err := from.Get(s.Ctx, address+"/")
	s.Refused(err)
	s.staysAsleep(name)
}

// admitted waits until a change of the rules has reached the gateways.
func (s space) admitted(from *kit.Client, address string) {
	s.T.Helper()
	s.Eventually(func() error { _, err := from.Get(s.Ctx, address+"/"); return err })
}

func TestAStrangerReachesNothingAndWakesNothing(t *testing.T) {
	s := shared(t)
	edge := alone(t, "edge")
	controller := edge.client(map[string]string{"role": "ingress"})
	other := edge.client(nil)
	fromNode, err := cluster.NodeClient(s.Name)
	s.Must(err)
	address := "web." + s.Name + ":8080"
	s.start(other, "web", web)
	s.sleep("web")
	for _, stranger := range []*kit.Client{controller, fromNode} {
		s.shutOut(stranger, "web", address)
	}

	s.App(
		"web",
		"image: IMAGE, port: 8080, sleep: {after: 1h, allowFrom: [{podSelector: {matchLabels: {role: ingress}}, namespace: "+
			edge.Name+"}]}",
	)
	s.admitted(controller, address)
	_, err = other.Get(s.Ctx, address+"/")
	s.Refused(err)

	// An ingress controller goes by the EndpointSlices, and not through the Service's address.
	s.sleep("web")
	s.AwaitField("endpointslice/web-gateway-ipv4", ".endpoints[*].conditions.ready", "true true")
	endpoint := s.Text(s.Field("endpointslice/web-gateway-ipv4", ".endpoints[0].addresses[0]")) + ":" +
		s.Text(s.Field("endpointslice/web-gateway-ipv4", ".ports[0].port"))
	s.shutOut(other, "web", endpoint)
	s.get(controller, endpoint+"/")
}

// It runs alone, since a pod of another namespace that starts meanwhile delays the answer.
func TestAPostStartHookMayCallASleeper(t *testing.T) {
	s := alone(t)
	stranger := alone(t, "stranger")
	s.start(s.client(nil), "web", web)
	hooked := func(in space) {
		in.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: hooked}, spec: {restartPolicy: Never, containers: [{name: main, image: ` +
			kit.ToolsImage + `,
  command: [sh, -c, "trap exit TERM; sleep 3600 & wait"],
  lifecycle: {postStart: {exec: {command: [sh, -c, "wget -O /answer http://web.` + s.Name + `:8080/ || echo refused > /answer"]}}}}]}}`)
		in.Kube("wait", "pod/hooked", "--for=condition=Ready", "--timeout=2m")
	}
	hooked(s)
	s.Contains(s.Kube("exec", "hooked", "--", "sh", "-c", "cat /answer"), "web-")
	hooked(stranger)
	s.Contains(stranger.Kube("exec", "hooked", "--", "sh", "-c", "cat /answer"), "refused")
}

func TestTheGatewayDoesNotDefeatANetworkPolicy(t *testing.T) {
	s := shared(t)
	friend := s.client(map[string]string{"role": "friend"})
	neighbour := s.client(nil)
	s.start(friend, "web", web)
	s.Gone("application-web-gateway", &networkingv1.NetworkPolicy{})
	s.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: friends},
  spec: {podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}}`)
	s.AwaitField("networkpolicy/application-web-gateway",
		".spec.ingress[0].from[0].podSelector.matchLabels", `{"dormouse.dev/gateway":"dormouse-gateway"}`)
	s.sleep("web")
	s.shutOut(neighbour, "web", "web:8080")
	s.get(friend, "web:8080/")

	s.Kube("delete", "networkpolicy", "friends")
	s.Gone("application-web-gateway", &networkingv1.NetworkPolicy{})
	s.admitted(neighbour, "web:8080")

	// A policy may select a label that the pod has and its template lacks. The client must be refused, and not held.
	s.Kube("label", "pod", "-l", "dormouse.dev/application=web", "role=primary")
	s.Apply("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: primary}, " +
		"spec: {podSelector: {matchLabels: {role: primary}}, policyTypes: [Ingress]}}")
	s.Eventually(func() error {
		if _, err := friend.Get(s.Ctx, "web:8080/"); !errors.Is(err, syscall.ECONNRESET) {
			return fmt.Errorf("want a reset, got %w", err)
		}
		return nil
	})
}

func TestNodePortAndLoadBalancer(t *testing.T) {
	s := shared(t)
	outside, err := cluster.NodeClient(s.Name)
	s.Must(err)
	// kube-proxy hides such clients behind the node's address on the pods' network.
	s.start(outside, "web",
		"image: IMAGE, port: 8080, service: {type: LoadBalancer}, sleep: {after: 1h, allowFrom: [{cidr: 10.244.0.1/32}]}")
	endpoint := s.Await("web", func(app *v1alpha1.Application) bool {
		return app.Status.Endpoints[0].ExternalAddress != ""
	}).Status.Endpoints[0]
	for _, address := range []string{endpoint.ExternalAddress, fmt.Sprintf("%s:%d", node.Address, endpoint.NodePort)} {
		s.Must(outside.AwaitAddress(s.Ctx, address))
		s.sleep("web")
		s.get(outside, address+"/")
	}
}

// connect runs dormouse connect until the test ends, and returns the local address.
func (s space) connect(args ...string) string {
	s.T.Helper()
	cmd := s.Command(s.Ctx, s.Dormouse, append([]string{"connect", "-n", s.Name}, args...)...)
	cmd.Stderr = s.T.Output()
	output, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	s.T.Cleanup(func() { _ = cmd.Wait() })
	address, _, _ := strings.Cut(s.Text(bufio.NewReader(output).ReadString('\n')), " ")
	return address
}

func TestConnect(t *testing.T) {
	s := shared(t)
	s.Kube("create", "rolebinding", "dev", "--clusterrole=edit", "--user=dev")
	s.Kube("create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
	s.App("plain", "image: IMAGE, port: 8080")
	s.App("web", web+", "+allPorts)
	s.AwaitReason("web", v1alpha1.ConditionReady, v1alpha1.ReasonAvailable)
	s.sleep("web")
	_, err := s.Run("--as=viewer", "connect", "web")
	s.Refused(err, "forbidden")
	_, err = s.Run("connect", "web", "1234")
	s.Refused(err, "no TCP port 1234")

	address := s.connect("--as=dev", "web", ":8080")
	s.staysAsleep("web")
	s.Contains(s.Text(kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, "http://"+address)), "web-")
	s.AwaitField("application/web", ".status.lastWake.by", "dev")

	conn, err := new(net.Dialer).DialContext(s.Ctx, "tcp", s.connect("--as=dev", "web", ":7000"))
	s.Must(err)
	defer conn.Close()
	s.Must(conn.SetDeadline(time.Now().Add(kit.Timeout)))
	s.finish(conn.(*net.TCPConn), conn, strings.Repeat("half-closed ", 5000))

	s.AwaitState("plain", v1alpha1.StateRunning)
	s.Contains(s.Text(kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, "http://"+s.connect("--as=dev", "plain", ":8080"))), "plain-")
}
