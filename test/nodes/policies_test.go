//go:build linux

package nodes

import (
	"errors"
	"net"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// isolation returns policies that deny everything but ingress from some peers, and egress within the namespace. Those two are
// apart, because kube-router lets a policy's ingress rules allow egress too.
func isolation(from string) string {
	return `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: admit}
spec: {podSelector: {}, policyTypes: [Ingress], ingress: [{from: ` + from + `}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allow}
spec: {podSelector: {}, policyTypes: [Egress], egress: [{to: [{podSelector: {}}], ports: [{port: 8080}]}]}
`
}

func (s space) awaitRefusal(from *kit.Client, url string) {
	s.T.Helper()
	s.Eventually(func() error {
		if s.try(from, url) == nil {
			return errors.New(from.Name + " still reaches " + url)
		}
		return nil
	})
}

func TestTurningSleepOnAndOffCutsNobodyOffUnderDefaultDeny(t *testing.T) {
	s := shared(t)
	s.Apply(isolation("[{podSelector: {}}]"))
	from := s.clientOn(second, nil)
	server := serverOn(third, "")
	s.start(from, "web", server)
	onPod := func(port string) string {
		address := s.Kube("get", "pods", "-l", "dormouse.dev/application=web", "-o", "jsonpath={.items[0].status.podIP}")
		return net.JoinHostPort(address, port) + "/"
	}
	// The policies are enforced: they allow only port 8080.
	s.awaitRefusal(from, onPod("9090"))

	s.duringTraffic(from, "web:8080/", func() {
		s.App("web", server+", sleep: {after: 1h}")
		s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonUnused)
		s.AwaitField("service/web", ".spec.selector", "")
	})
	s.sleep("web")
	s.Contains(s.Text(from.Get(s.Ctx, "web:8080/")), "web-")
	s.AwaitField("networkpolicy/application-web-gateway", ".spec.ingress[0].ports[*].port", "8080 9090")
	// The network plugin takes a moment to learn of any new pod.
	s.awaitAnswer(from, onPod("8080"))
	s.duringTraffic(from, "web:8080/", func() {
		s.App("web", server)
		s.Gone("application-web", &v1alpha1.WakeRoute{})
	})

	s.Kube("delete", "networkpolicy/allow")
	s.Gone("allow-dormouse-egress", &networkingv1.NetworkPolicy{})
}

func TestTheGatewayOpensNoWayAroundAnEgressPolicy(t *testing.T) {
	s := shared(t)
	other := alone(t, "other")
	from := s.clientOn(second, nil)
	other.start(from, "web", serverOn(third, "")+", sleep: {after: 1h, allowFrom: [{namespace: "+s.Name+"}]}")
	s.start(from, "own", serverOn(third, "")+", sleep: {after: 1h}")
	url := "web." + other.Name + ":8080/"

	s.Apply(isolation("[{podSelector: {}}]"))
	s.awaitRefusal(from, url)
	s.awaitAnswer(from, "own:8080/")
	other.sleep("web")
	if s.try(from, url) == nil {
		t.Error("the client reaches a namespace that its egress policy forbids")
	}
	other.StaysIn("web", v1alpha1.StateAsleep, time.Second)

	s.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: shared}, spec: {podSelector: {}, policyTypes: [Egress],
	  egress: [{to: [{namespaceSelector: {matchLabels: {shared: "true"}}}]}]}}`)
	s.Kube("label", "namespace", other.Name, "shared=true")
	s.awaitAnswer(from, url)
}

func TestAPolicyOnOnePodOfAStatefulSetLetsTheGatewayIn(t *testing.T) {
	s := shared(t)
	s.Apply(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: ` + kit.WorkloadImage + `}]}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: primary}
spec:
  podSelector: {matchLabels: {statefulset.kubernetes.io/pod-name: db-0}}
  ingress: [{from: [{podSelector: {matchLabels: {role: writer}}}]}]
`)
	writer := s.clientOn(second, map[string]string{"role": "writer"})
	s.start(writer, "front", "workloadRef: {kind: StatefulSet, name: db}, port: 8080, sleep: {after: 1h}")
	// By now the policy is enforced on the pod, so that this passes only if the gateway is let in.
	pod := s.Text(s.Field("pod/db-0", ".status.podIP"))
	reader := s.clientOn(second, nil)
	s.awaitRefusal(reader, pod+":8080/")
	s.awaitAnswer(writer, "front:8080/")
	s.awaitRefusal(reader, "front:8080/")
}
