//go:build linux

package nodes

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestAWakeAndAllowFromWorkAcrossNodesInBothIPFamilies(t *testing.T) {
	s := shared(t)
	friends := alone(t, "friends")
	friend := friends.clientOn(second, map[string]string{"role": "friend"})
	stranger := friends.clientOn(second, nil)
	s.start(friend, "web", serverOn(third, "ipFamilyPolicy: RequireDualStack, internalTrafficPolicy: Local")+
		", sleep: {after: 1h, allowFrom: [{namespace: "+friends.Name+", podSelector: {matchLabels: {role: friend}}}]}")

	addresses := strings.Fields(s.Text(s.Field("service/web", ".spec.clusterIPs[*]")))
	if len(addresses) != 2 {
		t.Fatalf("the Service has the addresses %v", addresses)
	}
	for _, address := range addresses {
		url := net.JoinHostPort(address, "8080") + "/"
		s.awaitAnswer(friend, url)
		s.sleep("web")
		if s.try(stranger, url) == nil {
			t.Errorf("a stranger reached %s", url)
		}
		s.StaysIn("web", v1alpha1.StateAsleep, time.Second)
		s.Contains(s.Text(friend.Get(s.Ctx, url)), "web-")
		s.AwaitField("application/web", ".status.lastWake.by", friend.Name)
	}
}

func TestANodePortWakesWithEitherTrafficPolicy(t *testing.T) {
	s := shared(t)
	// To the second node, the first is a client from outside.
	outside, err := cluster.NodeClient(s.Name)
	s.Must(err)
	for policy, allowFrom := range map[string]string{
		"Local": "{cidr: 10.89.0.1/32}",
		// The node masquerades the client: as its own address or, for a pod of its own, as the first of its pod range. Its own
		// network plugin filters before that, and so sees the client itself.
		"Cluster": "{cidr: 10.89.0.2/32}, {cidr: 10.245.0.1/32}, {cidr: 10.89.0.1/32}",
	} {
		name := strings.ToLower(policy)
		s.App(name, serverOn(third, "type: NodePort, externalTrafficPolicy: "+policy)+", sleep: {after: 1h, allowFrom: ["+allowFrom+"]}")
		s.AwaitState(name, v1alpha1.StateRunning)
		s.AwaitField("application/"+name, `.status.conditions[?(@.type=="Ready")].status`, "True")
		url := "10.89.0.2:" + s.Text(s.Field("service/"+name, ".spec.ports[0].nodePort")) + "/"
		s.awaitAnswer(outside, url)
		s.sleep(name)
		// Enough connections to meet every replica of the gateway.
		for range 20 {
			s.Contains(s.Text(outside.Get(s.Ctx, url)), name+"-")
		}
	}
	s.AwaitField("application/local", ".status.lastWake.by", "10.89.0.1")
}

func TestAVolumeBelongsToTheNodeOfItsFirstPod(t *testing.T) {
	s := shared(t)
	from := s.clientOn(first, nil)
	s.start(from, "db", "image: IMAGE, port: 8080, sleep: {after: 1h}, storage: {mountPath: /data, size: 1Gi}")
	s.Text(from.Get(s.Ctx, "db:8080/write?file=/data/note&text=kept"))
	node := s.Kube("get", "pods", "-l", "dormouse.dev/application=db", "-o", "jsonpath={..nodeName}")
	volume := s.Text(s.Field("persistentvolumeclaim/db", ".spec.volumeName"))
	if tiedTo := s.Kube("get", "pv", volume, "-o", "jsonpath={..matchExpressions[0].values[0]}"); tiedTo != node {
		t.Errorf("the pod is on %q, and its volume on %q", node, tiedTo)
	}
	s.sleep("db")
	s.Contains(s.Text(from.Get(s.Ctx, "db:8080/read?file=/data/note")), "kept")
}

// awaitReplicas waits until the EndpointSlice of a Service sends new connections to the replicas on exactly these nodes.
func (s space) awaitReplicas(service string, nodes ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		ready, err := s.Field("endpointslice/"+service+"-gateway-ipv4", ".endpoints[?(@.conditions.ready==true)].nodeName")
		got := strings.Fields(ready)
		slices.Sort(got)
		if err == nil && !slices.Equal(got, nodes) {
			err = fmt.Errorf("the ready replicas are on %v, want %v", got, nodes)
		}
		return err
	})
}

func TestDrainingTheNodeOfAGatewayLosesNoConnection(t *testing.T) {
	s := alone(t)
	from := s.clientOn(first, nil)
	s.start(from, "web", serverOn(third, "")+", sleep: {after: 1h}")
	s.awaitReplicas("web", first, second, third)
	port := s.Text(s.Field("endpointslice/web-gateway-ipv4", ".ports[0].port"))
	// Each node's network plugin learns of the port's policy in its own time, and one answer says nothing of the other nodes.
	for address := range strings.FieldsSeq(s.Text(s.Field("endpointslice/web-gateway-ipv4", ".endpoints[*].addresses[0]"))) {
		s.awaitAnswer(from, net.JoinHostPort(address, port)+"/")
	}
	replica := s.Text(s.Field("endpointslice/web-gateway-ipv4", `.endpoints[?(@.nodeName=="`+second+`")].addresses[0]`))
	open, err := from.Dial(s.Ctx, net.JoinHostPort(replica, port))
	s.Must(err)
	defer open.Close()

	s.duringTraffic(from, "web:8080/", func() {
		drained := make(chan error, 1)
		go func() {
			_, err := s.Kubectl(s.Ctx, "", "drain", second, "--force", "--ignore-daemonsets", "--timeout=3m")
			drained <- err
		}()
		s.AwaitField("endpointslice/web-gateway-ipv4",
			`range .endpoints[?(@.conditions.terminating==true)]}{.nodeName} {.conditions.ready} {.conditions.serving} {.targetRef.kind}{end`,
			second+" false true Pod")
		fmt.Fprint(open, "GET / HTTP/1.0\r\n\r\n")
		answer, err := io.ReadAll(open)
		s.Contains(s.Text(string(answer), err), "200 OK")
		s.Must(open.Close())
		s.Must(<-drained)
		s.Kube("uncordon", second)
		s.awaitReplicas("web", first, second, third)
	})
}

func TestANodeThatIsCutOffIsLeftOutUntilItAnswersAgain(t *testing.T) {
	s := alone(t)
	from := s.clientOn(first, nil)
	s.start(from, "web", serverOn(first, "")+", sleep: {after: 1h}")
	s.awaitReplicas("web", first, second, third)
	s.Must(cluster.CutOff(cluster.Node(3)))
	t.Cleanup(func() { s.Must(cluster.Reconnect(cluster.Node(3))) })
	s.awaitReplicas("web", first, second)
	s.Must(cluster.Reconnect(cluster.Node(3)))
	s.awaitReplicas("web", first, second, third)
}

func TestAnApplicationIsWokenThroughItsIngressWhileANodeIsLost(t *testing.T) {
	s := alone(t)
	from := s.clientOn(first, nil)
	s.start(from, "busy", serverOn(third, "")+", sleep: {after: 1h}")
	s.Apply(isolation(`[{podSelector: {}}, {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}}]`))
	url := s.share("pr", serverOn(third, ""), "")
	s.awaitReplicas("pr-web", first, second, third)
	s.sleep("pr")

	s.Must(cluster.Kill(cluster.Node(2)))
	died := time.Now()
	s.awaitReplicas("busy", first, third)
	s.awaitReplicas("pr-web", first, third)
	t.Logf("the dead replica was left out after %s", time.Since(died).Round(100*time.Millisecond))
	// Each proxy takes a moment to follow an EndpointSlice.
	time.Sleep(3 * time.Second)
	s.duringTraffic(from, "busy:8080/", func() {
		for range 10 {
			s.Contains(s.visit(url, nil), "200 pr-web-")
		}
	})
	s.AwaitText("application/pr-web", ".status.lastWake.by", " through traefik/traefik-")

	s.Text(s.CLI(s.Ctx, "up", "--dir", string(cluster.Dir)))
	s.awaitReplicas("busy", first, second, third)
	s.awaitAnswer(s.clientOn(second, nil), "busy:8080/")
	s.system("rollout", "status", "deployments", "--timeout=3m")
}
