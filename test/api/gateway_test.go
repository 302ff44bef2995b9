//go:build linux

package api

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const sleeper = "image: web, port: 80, sleep: {after: 1h}"

// asleep applies a sleeper, puts it to sleep, and returns its port on the first gateway.
func asleep(s *kit.Space, name, spec string) netip.AddrPort {
	s.T.Helper()
	s.App(name, spec)
	to := entrance(s, name, 0)
	s.Text(s.Run("sleep", name))
	return to
}

func TestUseOfOneReplicaKeepsItAwakeForAll(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 80, sleep: {after: 2s, silenceLimit: 8s}")
	runEcho(s, "web")
	open := newCaller(s).send(entrance(s, "web", 1), "hi")
	s.Text(open.answer())
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonInUse), "1 open connection", s.Name+"/caller-")
	s.StaysIn("web", v1alpha1.StateRunning, 3*time.Second)

	// Silent for longer than its limit, it no longer counts, and is closed.
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.Must(open.wantReset())
}

func TestReadinessIsHonouredAndLearntBeforeTheKubeletSaysSo(t *testing.T) {
	s := shared(t)
	to := asleep(s, "web",
		`sleep: {after: 1h}, deploymentConfig: {service: {ports: [{port: 80}]}, deployment: {template: {spec: {containers: [
		{name: a, image: web, readinessProbe: {initialDelaySeconds: 3600, httpGet: {port: 81, path: /ready}}},
		{name: b, image: web, startupProbe: {grpc: {port: 82}}}]}}}}`)
	held := newCaller(s).send(to, "hi")
	answered := make(chan error, 1)
	go func() { _, err := held.answer(); answered <- err }()

	address := sandbox.NextAddress()
	var ready atomic.Bool
	rpc := grpc.NewServer()
	status := health.NewServer()
	healthv1.RegisterHealthServer(rpc, status)
	status.SetServingStatus("", healthv1.HealthCheckResponse_NOT_SERVING)
	go echo(listen(s, address, 80))
	go rpc.Serve(listen(s, address, 82)) //nolint:errcheck // It ends with its listener.
	readiness := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if !ready.Load() || request.URL.Path != "/ready" {
			response.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	go http.Serve(listen(s, address, 81), readiness) //nolint:errcheck // It ends with its listener.
	pod := nextPod(s, "web")
	before := pod.DeepCopy()
	pod.Status.PodIP = address.String()
	pod.Status.PodIPs = []corev1.PodIP{{IP: address.String()}}
	s.Must(s.Status().Patch(s.Ctx, pod, client.MergeFrom(before)))

	for _, pass := range []func(){
		func() { ready.Store(true) },
		func() { status.SetServingStatus("", healthv1.HealthCheckResponse_SERVING) },
	} {
		select {
		case err := <-answered:
			t.Fatalf("the client was let go while a probe still failed: %v", err)
		case <-time.After(time.Second):
			pass()
		}
	}
	s.Must(<-answered)
}

func TestRefusedDialsAreRetried(t *testing.T) {
	s := shared(t)
	held := newCaller(s).send(asleep(s, "web", sleeper), "hi")
	address := sandbox.NextAddress()
	s.Must(plane.MarkRunning(s.Ctx, nextPod(s, "web"), address))
	s.AwaitState("web", v1alpha1.StateRunning)
	go echo(listen(s, address, 80))
	s.Contains(s.Text(held.answer()), "hi")
}

func TestAClosedPortIsReportedUntilItOpens(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, holdTimeout: 2s, ports: [{port: 80, http: true}]}")
	address := sandbox.NextAddress()
	from := newCaller(s)
	s.Must(plane.MarkRunning(s.Ctx, nextPod(s, "web"), address))
	request := func() string {
		response, err := io.ReadAll(from.send(entrance(s, "web", 0), "GET / HTTP/1.0\n"))
		return s.Text(string(response), err)
	}
	s.Contains(request(), "HTTP/1.1 503", "did not wake in time")
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonPortNotListening), "port 80")
	s.Contains(request(), "HTTP/1.1 503", "cannot start")

	go echo(listen(s, address, 80))
	s.AwaitReason("web", v1alpha1.ConditionReady, v1alpha1.ReasonAvailable)
}

func TestAWakeIsFinishedForAClientThatLeft(t *testing.T) {
	s := shared(t)
	gaveUp := newCaller(s).send(asleep(s, "web", sleeper), "hi")
	s.Must(gaveUp.Close())
	s.AwaitField("deployment/web", ".spec.replicas", "1")
}

func TestANewPodMayCallBeforeItsAddressIsKnown(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	runEcho(s, "web")
	early := caller{s, sandbox.NextAddress()}
	sent := early.send(entrance(s, "web", 0), "hi")
	early.register()
	s.Contains(s.Text(sent.answer()), "hi")
}

func TestLoopbackIsRefusedWhateverTheRulesSay(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, allowFrom: [{cidr: 0.0.0.0/0}]}")
	runEcho(s, "web")
	s.Text(caller{s, sandbox.NextAddress()}.send(entrance(s, "web", 0), "hi").answer())
	s.Must(caller{s, netip.MustParseAddr("127.0.0.1")}.send(entrance(s, "web", 0), "hi").wantReset())
}

func TestTheSidePortsAdmitNoStranger(t *testing.T) {
	s := shared(t)
	anyone := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	host := gateways[0].Address.String()
	_, err := kit.Fetch(s.Ctx, anyone, http.MethodPost, "https://"+host+":8444/v1/routes/x/usage")
	if _, failedBelowHTTP := errors.AsType[*url.Error](err); !failedBelowHTTP {
		t.Errorf("the control channel answered a client with no certificate: %v", err)
	}

	s.App("web", sleeper)
	s.Apply(`{apiVersion: dormouse.dev/v1alpha1, kind: Tunnel, metadata: {name: theirs},
  spec: {target: {kind: Application, name: web}, user: "system:local-cluster", keyDigest: "` + tunnel.Digest("their key") + `"}}`)
	_, err = kit.Fetch(s.Ctx, anyone, http.MethodGet, "https://"+host+":8443/v1/tunnels/"+s.Name+"/theirs/80")
	s.Refused(err, "403", "not its key")
	_, err = kit.Fetch(s.Ctx, anyone, http.MethodPut, "http://"+host+":8080/v1/keep-awake")
	s.Refused(err, "403", "only a pod can take a lease")
}

func TestProxyProtocolCarriesTheClientsAddress(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, ports: [{port: 80, proxyProtocol: true}]}")
	runEcho(s, "web")
	from := newCaller(s)
	sent := from.send(entrance(s, "web", 0), "hi")
	s.Must(sent.err)
	echoed := make([]byte, 28+len("hi\n"))
	_, err := io.ReadFull(sent, echoed)
	s.Must(err)
	want := "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c" + string(from.address.AsSlice())
	if string(echoed[:20]) != want ||
		int(echoed[24])<<8|int(echoed[25]) != sent.LocalAddr().(*net.TCPAddr).Port || string(echoed[26:]) != "\x00\x50hi\n" {
		t.Errorf("the backend got %q", echoed)
	}
}

func TestPastABoundOnlyTheExcessIsRefused(t *testing.T) {
	s := alone(t)
	from := newCaller(s)
	s.App("bystander", sleeper)
	runEcho(s, "bystander")
	refusedOnce := func(to netip.AddrPort, reason string) {
		t.Helper()
		before := refusals(s, reason)
		s.Must(from.send(to, "one too many").wantReset())
		if counted := refusals(s, reason) - before; counted != 1 {
			t.Errorf("%d refusals were counted as %s", counted, reason)
		}
		unharmed := from.send(entrance(s, "bystander", 0), "hi")
		s.Text(unharmed.answer())
		s.Must(unharmed.Close())
	}
	var sleepers []netip.AddrPort
	for i := range maxWakes + 1 {
		sleepers = append(sleepers, asleep(s, fmt.Sprint("app-", i), sleeper))
	}

	var held []call
	for range maxHeldPerTarget {
		held = append(held, from.send(sleepers[0], "hi"))
	}
	awaitHeld(s, maxHeldPerTarget)
	refusedOnce(sleepers[0], "held_limit")

	held = append(held, from.send(sleepers[1], "hi"))
	awaitHeld(s, maxHeldPerTarget+1)
	refusedOnce(sleepers[2], "wake_limit")
	s.Must(s.FieldIs("wakeroute/application-app-2", ".status.wakeRequest", "")())

	runEcho(s, "app-0")
	runEcho(s, "app-1")
	for _, waiting := range held {
		s.Text(waiting.answer())
	}
	for range maxConnections*3/5 - maxHeldPerTarget {
		s.Text(from.send(sleepers[0], "hi").answer())
	}
	refusedOnce(sleepers[0], "connection_limit")
}

func TestPortsRunOutRestAndShard(t *testing.T) {
	s := alone(t)
	const twoPorts = "--gateway-ports=31000-31001"
	replaceController(s, twoPorts, "--ports-per-namespace=4", "--port-rest=3s", "--gateway-network-policies")
	s.App("first", "image: web, service: {ports: [{port: 80}, {port: 81}]}, sleep: {after: 1h, allowFrom: [{namespace: edge}]}")
	runEcho(s, "first")
	taken := entrance(s, "first", 0)
	s.Eventually(func() error {
		policy, err := s.Kubectl(
			s.Ctx,
			"",
			"get",
			"-n",
			kit.System,
			"networkpolicy",
			gatewayName+"-31000",
			"-o",
			"jsonpath={.spec.ingress}",
		)
		if !strings.Contains(policy, s.Name) || !strings.Contains(policy, "edge") || !strings.Contains(policy, "31000") {
			return errors.Join(err, fmt.Errorf("the mirrored policy is %s", policy))
		}
		return nil
	})

	s.App("second", quickSleeper)
	s.Contains(s.AwaitReason("second", v1alpha1.ConditionStalled, v1alpha1.ReasonPortsExhausted), "31000-31001", "gateway.shards")
	if metric(s, controller, "dormouse_port_refusals_total") == 0 {
		t.Error("the refusal was not counted")
	}
	s.Throughout(3*time.Second, s.FieldIs("deployment/second", ".spec.replicas", "1"))
	s.Text(newCaller(s).send(taken, "hi").answer())

	// The shard's replica is not started, so the route shows where it went and what it waits for.
	replaceController(s, twoPorts, "--ports-per-namespace=4", "--port-rest=3s", "--gateways="+gatewayName+",shard")
	s.Contains(s.AwaitReason("second", v1alpha1.ConditionReady, v1alpha1.ReasonGatewayUnavailable), "deployment/shard")
	shard, err := plane.StartGateway(s.Ctx, "shard")
	s.Must(err)
	defer shard.Stop()
	s.AwaitState("second", v1alpha1.StateAsleep)
	s.AwaitField("endpointslice/second-gateway-ipv4", ".endpoints[*].addresses[0]", shard.Address.String())
	s.Must(s.Delete(s.Ctx, shard.Pod))
	if after := entrance(s, "first", 0); after != taken {
		t.Errorf("a restart moved the port from %s to %s", taken, after)
	}

	s.Kube("delete", "app", "first")
	system := &kit.Space{Access: s.Access, T: t, Ctx: s.Ctx, Name: kit.System}
	s.Eventually(func() error {
		if released, err := system.Field("portclaim/"+gatewayName+"-31000", ".spec.releasedAt"); released == "" {
			return errors.Join(err, errors.New("the port is not resting"))
		}
		return nil
	})
	system.Gone(gatewayName+"-31000", &v1alpha1.PortClaim{})
}
