package module

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const leaseDuration, renewDeadline, retryPeriod = 10 * time.Second, 6 * time.Second, time.Second

// stand leads whenever it holds the lease, until ctx ends. A replica that loses the lease goes on handling messages.
func (r *replica) stand(ctx context.Context) error {
	lock, err := kube.LeaderLock(r.config, r.Namespace, names.Module(r.Name), renewDeadline)
	if err != nil {
		return err
	}
	r.peers.self.Store(new(lock.Identity()))
	defer resign(context.WithoutCancel(ctx), lock)
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: r.lead, OnStoppedLeading: func() {}},
		})
	}
	return nil
}

// resign frees the lease. The library's own way would also try that after a failed renewal, and keep the term open meanwhile.
func resign(ctx context.Context, lock resourcelock.Interface) {
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		_ = lock.Update(ctx, *record)
	}
}

func (r *replica) lead(term context.Context) {
	slog.Info("leading", "module", r.Name)
	r.term.Store(&term)
	r.engine.Lead(term)
	r.peers.queue.add(r.key(r.Name))
	for _, request := range kube.Requests(term, r.cached, &v1alpha1.FlowList{}) {
		r.flows.queue.add(request.NamespacedName)
	}
	for _, request := range kube.Requests(term, r.cached, &v1alpha1.FlowSignalList{}) {
		r.signals.queue.add(request.NamespacedName)
	}
}

// leading returns the term, or nil if this replica follows.
func (r *replica) leading() context.Context {
	if term := r.term.Load(); term != nil && (*term).Err() == nil {
		return *term
	}
	return nil
}

// Describe returns components as a FlowModule announces them.
func Describe(components []component.Definition) (described []v1alpha1.FlowComponent) {
	for _, definition := range components {
		description, settings, ports := component.Describe(definition)
		described = append(described, v1alpha1.FlowComponent{
			Name:        definition.Name(),
			Description: description,
			Settings:    rawSchema(settings),
			Ports:       DescribePorts(ports),
		})
	}
	slices.SortFunc(described, func(a, b v1alpha1.FlowComponent) int { return strings.Compare(a.Name, b.Name) })
	return described
}

// DescribePorts returns ports as the API has them.
func DescribePorts(ports []component.Port) (described []v1alpha1.FlowPort) {
	for _, port := range ports {
		described = append(described, v1alpha1.FlowPort{Name: port.Name, Source: port.Handle == nil, Schema: rawSchema(port.Schema)})
	}
	slices.SortStableFunc(described, func(a, b v1alpha1.FlowPort) int { return strings.Compare(a.Name, b.Name) })
	return described
}

func rawSchema(of *schema.Schema) *apiextensionsv1.JSON {
	raw, _ := json.Marshal(of)
	return &apiextensionsv1.JSON{Raw: raw}
}
