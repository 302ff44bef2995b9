//go:build linux

package api

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

func TestClientsThatGaveUpLoseTheirPlaces(t *testing.T) {
	s := alone(t)
	from := newCaller(s)
	web := asleep(s, "web", "image: web, port: 80, sleep: {after: 1h, ports: [{port: 80, http: true}]}")
	plain := asleep(s, "plain", sleeper)

	reset := from.send(plain, "hi")
	closed := from.send(web, "POST /pay HTTP/1.0\n")
	awaitHeld(s, 2)
	s.Must(reset.Conn.(*net.TCPConn).SetLinger(0))
	s.Must(reset.Close())
	s.Must(closed.Close())
	awaitHeld(s, 0)

	// On another port a half-close is served, and gives way to a client that is surely there.
	var halfClosed []call
	for i := range maxHeldPerTarget {
		halfClosed = append(halfClosed, from.send(plain, "hi"))
		s.Must(halfClosed[i].Conn.(*net.TCPConn).CloseWrite())
		awaitHeld(s, i+1)
	}
	live := from.send(plain, "hi")
	s.Must(halfClosed[0].wantReset())
	runEcho(s, "plain")
	for _, served := range append(halfClosed[1:], live) {
		s.Contains(s.Text(served.answer()), "hi")
	}

	address := sandbox.NextAddress()
	backend := listen(s, address, 80)
	s.Must(plane.MarkRunning(s.Ctx, nextPod(s, "web"), address))
	s.Must(from.send(web, "GET").err)
	first, err := backend.Accept()
	s.Must(err)
	request := make([]byte, 3)
	if _, err := io.ReadFull(first, request); err != nil || string(request) != "GET" {
		t.Errorf("the first request after the wake is %q: %v", request, err)
	}
}

// startingPod makes a pod that is on a node, and has no address yet.
func startingPod(s *kit.Space, node string, lifecycle *corev1.Lifecycle) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, GenerateName: "starting-"},
		Spec: corev1.PodSpec{
			NodeName:   node,
			Containers: []corev1.Container{{Name: "main", Image: "never-run", Lifecycle: lifecycle}},
		},
	}
	s.Must(s.Create(s.Ctx, pod))
	return pod
}

func TestAClientWaitsForAsLongAsAnAllowedPodIsStarting(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	runEcho(s, "web")
	to := entrance(s, "web", 0)
	pod := startingPod(s, "slow", nil)
	early := caller{s, sandbox.NextAddress()}
	sent := early.send(to, "hi")
	s.Throughout(5*time.Second, s.FieldIs("wakeroute/application-web", ".status.refusals", ""))
	s.Must(plane.MarkRunning(s.Ctx, pod, early.address))
	s.Contains(s.Text(sent.answer()), "hi")
}

func TestARefusedClientIsShownWithTheRemedy(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	to := entrance(s, "web", 0)
	edge := kit.NewSpace(t, s.Access, "edge")
	stranger := newCaller(edge)
	for range 20 {
		s.Must(stranger.send(to, "hi").wantReset())
	}
	remedy := "add {namespace: " + edge.Name + "} to spec.sleep.allowFrom"
	awaitOutput(s, said(s, "status", "web"), "Refused:", edge.Name+"/caller-", remedy, "ClientRefused")
	if events := s.Kube("get", "events", "--field-selector=reason=ClientRefused", "-o", "name"); len(strings.Fields(events)) != 1 {
		t.Errorf("the events are %s", events)
	}
}

func TestAPolicyThatIsAMemberHoldsAtTheGateway(t *testing.T) {
	s := withMaker(shared(t))
	s.Apply(shopYAML("", appMember("web", "", sleeper),
		"{name: deny, object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, policyTypes: [Ingress]}}}"))
	s.Object("Environment", "pr", ofShop)
	runEcho(s, "pr-web")
	s.AwaitText("networkpolicy/application-pr-web-gateway", ".spec.ingress", v1alpha1.LabelGateway)
	s.Must(newCaller(s).send(entrance(s, "pr-web", 0), "hi").wantReset())
	awaitOutput(s, said(s, "status", "env/pr"), "Refused:", "at the member web, a NetworkPolicy")
}

func TestOneNamespaceCannotTakeEveryPort(t *testing.T) {
	s := alone(t)
	replaceController(s, "--gateway-ports=31100-31107")
	s.App("two", "image: web, service: {ports: [{port: 80}, {port: 81}]}, sleep: {after: 1h}")
	entrance(s, "two", 0)
	s.App("third", sleeper)
	s.Contains(s.AwaitReason("third", v1alpha1.ConditionStalled, v1alpha1.ReasonPortsExhausted), "2 ports", "gateway.portsPerNamespace")
	other := kit.NewSpace(t, s.Access, "other")
	other.App("web", sleeper)
	entrance(other, "web", 0)
}

func TestAReplicaOnADeadNodeDoesNotStopSleep(t *testing.T) {
	s := alone(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, holdTimeout: 1s}")
	entrance(s, "web", 0)
	dead, err := plane.StartGateway(s.Ctx, gatewayName)
	s.Must(err)
	defer func() { s.Must(s.Delete(s.Ctx, dead.Pod)) }()
	s.Must(syscall.Kill(dead.PID(), syscall.SIGSTOP))
	defer dead.Stop()
	defer func() { s.Must(syscall.Kill(dead.PID(), syscall.SIGCONT)) }()
	s.App("web", quickSleeper)
	s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonGatewaySilent)

	// This is all that Kubernetes does to the pods of a node that it has lost.
	since := time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
	s.Kube("-n", kit.System, "patch", "pod", dead.Pod.Name, "--subresource=status", "-p",
		fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"False","lastTransitionTime":%q}]}}`, since))
	s.AwaitState("web", v1alpha1.StateAsleep)
}

func TestASleepThatAMemberDeclinesNamesTheMember(t *testing.T) {
	s := withMaker(shared(t))
	s.Apply(shopYAML("", appMember("web", "", sleeper)))
	s.Object("Environment", "pr", ofShop+", sleep: {after: 1h}")
	runEcho(s, "pr-web")
	s.Text(s.Run("wake", "pr-web", "--actor=qa", "--for=1h"))
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	_, err := s.Run("sleep", "env/pr")
	s.Refused(err, "web: woken by qa")
	if strings.Contains(err.Error(), "waiting client") {
		t.Errorf("it blames a client: %v", err)
	}
}
