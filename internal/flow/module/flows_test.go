package module

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

const oneSink = `nodes: [{name: a, component: sink}]`

// advance moves the fake clock of a synctest bubble, and waits until the bubble's goroutines are idle.
func advance(by time.Duration) {
	<-time.After(by)
	synctest.Wait()
}

func TestOnlyTheLeaderWritesNodeStatus(t *testing.T) {
	f := newFixture(t)
	f.applyFlow(oneSink)
	f.wantRunning(1)
	if diff := cmp.Diff(v1alpha1.FlowNodeStatus{}, f.node("a").Status); diff != "" {
		t.Errorf("a follower wrote status:\n%s", diff)
	}

	f.becomeLeader()
	f.reconcile(&f.flows, flowName)
	written := f.node("a")
	f.wantReady(written.Status.Conditions, v1alpha1.ReasonFlowRunning, "")
	if written.Status.RunningGeneration != 1 || len(written.Status.Ports) != 2 {
		t.Errorf("want generation 1 with a control port and an error port: %+v", written.Status)
	}

	f.reconcile(&f.flows, flowName)
	if f.node("a").ResourceVersion != written.ResourceVersion {
		t.Error("a reconcile that changed nothing wrote status again")
	}
}

func TestAnInvalidEditLeavesTheOldGenerationRunning(t *testing.T) {
	f := newFixture(t)
	f.becomeLeader()
	f.applyFlow(oneSink)
	f.applyFlow(`nodes: [{name: a, component: sink}, {name: b, component: misspelt}]`)
	f.wantRunning(1)
	f.wantReady(f.node("b").Status.Conditions, v1alpha1.ReasonFlowInvalid, `no component "misspelt"`)
	valid := f.node("a").Status
	f.wantReady(valid.Conditions, v1alpha1.ReasonFlowInvalid, "elsewhere")
	if valid.FlowGeneration != 2 || valid.RunningGeneration != 1 || len(valid.Problems) != 0 {
		t.Errorf("want generation 2 seen, 1 running, and no problem of its own: %+v", valid)
	}
}

func TestAnEditWaitsForTheOtherModules(t *testing.T) {
	const twoModules = `nodes: [{name: a, component: sink}, {name: b, module: billing, component: charge}]`
	for name, c := range map[string]struct {
		otherGeneration  int64
		otherReason      string
		running, checked int64
		reason           string
	}{
		"not validated yet": {1, v1alpha1.ReasonFlowRunning, 1, 1, v1alpha1.ReasonRollingOut},
		"rejected":          {2, v1alpha1.ReasonFlowInvalid, 1, 2, v1alpha1.ReasonRollingOut},
		"accepted":          {2, v1alpha1.ReasonRollingOut, 2, 2, v1alpha1.ReasonFlowRunning},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.becomeLeader()
			// The first generation does not wait, because no older one is running.
			f.applyFlow(twoModules)
			f.wantRunning(1)

			other := f.node("b")
			other.Status.FlowGeneration = c.otherGeneration
			other.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Reason: c.otherReason}}
			f.must(f.uncached.Status().Update(t.Context(), other))
			f.applyFlow(twoModules)
			f.wantRunning(c.running)
			f.wantReady(f.node("a").Status.Conditions, c.reason, "")
			if checked, _ := f.flows.checked.Load(flowName); checked != c.checked {
				t.Errorf("generation %v counts as checked, want %d", checked, c.checked)
			}
		})
	}
}

func TestSecretsAreReadAgain(t *testing.T) {
	f := newFixture(t)
	f.becomeLeader()
	result := f.applyFlow(`secrets: [vault], nodes: [{name: a, component: sink, settings: {label: "[[secret:vault/key]]"}}]`)
	f.wantReady(f.node("a").Status.Conditions, v1alpha1.ReasonFlowInvalid, "there is no Secret vault")
	if result.RequeueAfter != problemRecheck {
		t.Errorf("a missing Secret is checked again after %s", result.RequeueAfter)
	}

	f.create("vault", &corev1.Secret{Data: map[string][]byte{"key": []byte("s3cret")}})
	result = f.reconcile(&f.flows, flowName)
	f.wantRunning(1)
	if result.RequeueAfter != secretRefresh {
		t.Errorf("a Secret is read again after %s", result.RequeueAfter)
	}
}

func TestADeletedFlowStops(t *testing.T) {
	f := newFixture(t)
	f.applyFlow(oneSink)
	f.must(f.uncached.Delete(t.Context(), &v1alpha1.Flow{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: flowName}}))
	f.reconcile(&f.flows, flowName)
	f.wantRunning(0)
}

func TestAReplicaIsReadyOnceItHasLoadedEveryFlow(t *testing.T) {
	f := newFixture(t)
	probe := httptest.NewRequest(http.MethodGet, "/readyz", nil)
	f.create("first", &v1alpha1.Flow{})
	if f.flows.started(probe) == nil {
		t.Error("it is ready before it has loaded the Flow")
	}
	f.reconcile(&f.flows, "first")
	f.must(f.flows.started(probe))

	f.create("second", &v1alpha1.Flow{})
	if err := f.flows.started(probe); err != nil {
		t.Errorf("a new Flow made it unready: %v", err)
	}
}

func TestTheLeaderAssignsEachPortOnce(t *testing.T) {
	f := newFixture(t)
	f.create(flowName+".new", &v1alpha1.FlowNode{})
	f.create(flowName+".old", &v1alpha1.FlowNode{})
	old := f.node("old")
	old.Status.ListenPort = firstPort
	f.must(f.uncached.Status().Update(t.Context(), old))
	server := engine.NodeState{Instance: &component.Instance{HTTP: http.NotFoundHandler()}}
	ports := func() map[string]int32 {
		ports, err := f.flows.ports(t.Context(), flowName, map[string]engine.NodeState{"old": server, "new": server, "absent": server})
		f.must(err)
		return ports
	}

	if diff := cmp.Diff(map[string]int32{"old": firstPort}, ports()); diff != "" {
		t.Errorf("a follower must use only the ports in status:\n%s", diff)
	}
	f.becomeLeader()
	assigned := ports()
	if len(assigned) != 2 || assigned["old"] != firstPort || assigned["new"] <= firstPort || assigned["new"] >= firstPort+portCount {
		t.Errorf("the leader assigned %v", assigned)
	}
	if diff := cmp.Diff(assigned, ports()); diff != "" {
		t.Errorf("a port changed before the cache showed it:\n%s", diff)
	}
}

func TestFreePortFindsTheLastPortAndThenGivesUp(t *testing.T) {
	taken := map[int32]bool{0: true}
	for port := int32(firstPort + 1); port < firstPort+portCount; port++ {
		taken[port] = true
	}
	if port := freePort(taken); port != firstPort {
		t.Errorf("got %d, want the only free port", port)
	}
	taken[firstPort] = true
	if port := freePort(taken); port != 0 {
		t.Errorf("got %d, although every port is taken", port)
	}
}

// The store is unreachable here because the FlowModule that says where it is does not exist.
func TestAStoreOutageIsReportedAfterTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.becomeLeader()
		f.applyFlow(`durable: true, ` + oneSink)

		advance(storeTimeout - reconnectWait)
		f.reconcile(&f.flows, flowName)
		f.wantReady(f.node("a").Status.Conditions, v1alpha1.ReasonRollingOut, "connecting to the store")

		advance(2 * reconnectWait)
		f.reconcile(&f.flows, flowName)
		f.wantReady(f.node("a").Status.Conditions, v1alpha1.ReasonStoreUnavailable, "the store does not answer")

		f.applyFlow(oneSink)
		f.wantReady(f.node("a").Status.Conditions, v1alpha1.ReasonFlowRunning, "")
	})
}
