//go:build linux

package nodes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const shop = "sleepgroup/shop"

func TestAGroupWakesAtItsOwnIngressAndOnlyForThoseWhomItsPoliciesAdmit(t *testing.T) {
	s := shared(t)
	// The network plugin refuses a new pod's connections until it has learnt of that pod, with or without Dormouse.
	s.Must(s.UpgradeShop(s.Ctx, s.Name, "--set=retry=30s", "--wait", "--timeout=3m"))
	s.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: own}, spec: {podSelector: {}, policyTypes: [Ingress],
	  ingress: [{from: [{podSelector: {}}, {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}}]}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: stay}, spec: {podSelector: {}, policyTypes: [Egress],
  egress: [{to: [{podSelector: {}}]}]}}`)
	stranger := alone(t, "other").clientOn(second, nil)
	s.awaitRefusal(stranger, "web."+s.Name+":80/")
	before := s.Traces()
	s.Text(s.Run("adopt", "namespace/"+s.Name, "--name=shop", "--after=3s"))
	s.AwaitGroup("shop", v1alpha1.StateAsleep)

	s.awaitRefusal(stranger, "web."+s.Name+":80/")
	s.AwaitText(shop, ".status.refusals[0].remedy", "NetworkPolicy")
	s.Must(s.FieldIs(shop, ".status.state", "Asleep")())

	url := fmt.Sprintf("http://%s.localhost:%d/", s.Name, cluster.Shape.IngressPort)
	s.Contains(s.visit(url, nil), "200 "+kit.ShopAnswer+"1)")
	s.AwaitText(shop, ".status.lastWake.by", "through traefik/")

	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.AwaitGroup("shop", v1alpha1.StateAsleep)
	page := s.visit(url, http.Header{"Accept": {"text/html"}})
	// A wake in two steps takes longer than a browser is held.
	s.Contains(page, "503 ", "Waking up shop", ">db<", ">worker<", "usually takes about")

	s.Kube("delete", shop)
	s.Contains(s.visit(url, nil), "200 "+kit.ShopAnswer+"2)")
	// The egress policy's companion keeps the gateway's ports open for as long as they rest.
	s.Kube("delete", "networkpolicy/stay")
	s.AwaitTraces(before)
}

func TestAGroupStaysAwakeWhileTheAgentOfOneOfItsNodesIsAway(t *testing.T) {
	s := alone(t)
	s.Apply(strings.Replace(kit.PartYAML("web"), "spec: {containers", "spec: {nodeSelector: {kubernetes.io/hostname: "+third+"}, containers", 1))
	s.Object("SleepGroup", "shop", "sleep: {after: 1h}")
	s.AwaitCondition(shop, v1alpha1.ConditionAwake, v1alpha1.ReasonUnused)
	placeAgents := func(selector string) {
		s.system("patch", "daemonset/dormouse-node-agent", "--field-manager=helm", "-p",
			`{"spec": {"template": {"spec": {"nodeSelector": {"nowhere": `+selector+`}}}}}`)
	}
	placeAgents(`"true"`)
	restore := func() {
		placeAgents("null")
		s.system("rollout", "status", "daemonset/dormouse-node-agent")
	}
	defer restore()
	s.system("wait", "pods", "-l", v1alpha1.LabelNodeAgent, "--for=delete")
	s.Object("SleepGroup", "shop", "sleep: {after: 1s}")
	s.AwaitCondition(shop, v1alpha1.ConditionAwake, v1alpha1.ReasonUnobserved, "no node agent runs on "+third)
	s.Throughout(6*time.Second, s.FieldIs(shop, ".status.state", "Running"))
	restore()
	s.AwaitGroup("shop", v1alpha1.StateAsleep)
}
