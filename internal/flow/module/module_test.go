package module

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	namespace = "shop"
	flowName  = "orders"
)

// fixture is a replica of the standard module on a fake client. It starts as a follower.
type fixture struct {
	*replica
	t *testing.T

	mu       sync.Mutex
	received []string
}

type sinkSettings struct {
	Label string `json:"label"`
}

func newFixture(t *testing.T) *fixture {
	api := fake.NewClientBuilder().
		WithScheme(kube.Scheme()).
		WithStatusSubresource(&v1alpha1.FlowNode{}, &v1alpha1.FlowSignal{}, &v1alpha1.FlowModule{}).
		Build()
	r := &replica{cached: api, uncached: api, logLimit: rate.NewLimiter(0, 0)}
	f := &fixture{replica: r, t: t}
	r.Options = Options{
		Name:       v1alpha1.StandardModule,
		Namespace:  namespace,
		Components: []component.Definition{component.Define("sink", "Records messages.", f.sink)},
	}
	r.engine = &engine.Engine{Catalog: engine.Catalog{Module: r.Name, Components: r.Components}, Host: r, Finished: r.finished}
	r.endpoints = &engine.Endpoints{Engine: r.engine, Host: "127.0.0.1"}
	r.flows.replica = r
	r.signals = signals{replica: r, active: map[string]*signalRuns{}}
	r.peers = peers{replica: r, conns: map[string]*peer{}}
	r.durable = durable{replica: r, accepting: t.Context(), abort: t.Context(), workers: map[string]*worker{}}
	t.Cleanup(r.durable.wait)
	return f
}

// sink records each message with its label. The message "fail" fails, and "block" waits until its run is cancelled.
func (f *fixture) sink(node *component.Node, settings sinkSettings) error {
	component.Input(node, component.ControlPort, func(ctx context.Context, message value.Value) (value.Value, error) {
		f.mu.Lock()
		f.received = append(f.received, settings.Label+message.Text())
		f.mu.Unlock()
		switch message.Text() {
		case "fail":
			return value.Value{}, errors.New("the sink is broken")
		case "block":
			<-ctx.Done()
			return value.Value{}, ctx.Err()
		}
		return message, nil
	})
	return nil
}

func (f *fixture) wantReceived(want string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := strings.Join(f.received, " "); got != want {
		f.t.Errorf("the sink received %q, want %q", got, want)
	}
}

// becomeLeader starts a leadership term, and returns a function that ends it.
func (f *fixture) becomeLeader() context.CancelFunc {
	term, end := context.WithCancel(f.t.Context())
	f.term.Store(&term)
	return end
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) create(name string, object client.Object) {
	f.t.Helper()
	object.SetNamespace(namespace)
	object.SetName(name)
	f.must(f.uncached.Create(f.t.Context(), object))
}

func (f *fixture) reconcile(controller reconcile.Reconciler, name string) ctrl.Result {
	f.t.Helper()
	result, err := controller.Reconcile(f.t.Context(), ctrl.Request{NamespacedName: f.key(name)})
	f.must(err)
	return result
}

// applyFlow writes the next generation of the Flow, creates its FlowNodes as the controller would, and reconciles it.
func (f *fixture) applyFlow(spec string) ctrl.Result {
	f.t.Helper()
	ctx := f.t.Context()
	flow := &v1alpha1.Flow{ObjectMeta: metav1.ObjectMeta{UID: "flow-uid"}}
	if f.uncached.Get(ctx, f.key(flowName), flow) != nil {
		f.create(flowName, flow)
	}
	flow.Generation++
	flow.Spec = v1alpha1.FlowSpec{}
	f.must(yaml.UnmarshalStrict([]byte("{"+spec+"}"), &flow.Spec))
	f.must(f.uncached.Update(ctx, flow))
	for _, node := range flow.Spec.Nodes {
		child := &v1alpha1.FlowNode{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: names.Node(flowName, node.Name)},
			Spec:       v1alpha1.FlowNodeSpec{Flow: flowName, Node: node.Name, Module: node.ModuleName()},
		}
		f.must(client.IgnoreAlreadyExists(f.uncached.Create(ctx, child)))
	}
	return f.reconcile(&f.flows, flowName)
}

func (f *fixture) node(name string) *v1alpha1.FlowNode {
	f.t.Helper()
	node := &v1alpha1.FlowNode{}
	f.must(f.uncached.Get(f.t.Context(), f.key(names.Node(flowName, name)), node))
	return node
}

// wantReady checks the reason of the Ready condition, and a part of its message.
func (f *fixture) wantReady(conditions []metav1.Condition, reason, message string) {
	f.t.Helper()
	ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Reason != reason || !strings.Contains(ready.Message, message) {
		f.t.Errorf("Ready is %+v, want the reason %s and a message with %q", ready, reason, message)
	}
}

// wantRunning checks which generation of the Flow the engine runs. Zero means none.
func (f *fixture) wantRunning(want int64) {
	f.t.Helper()
	var got int64
	if running, _ := f.engine.Nodes(flowName); running != nil {
		got = running.Generation
	}
	if got != want {
		f.t.Errorf("generation %d is running, want %d", got, want)
	}
}
