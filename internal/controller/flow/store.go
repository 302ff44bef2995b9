package flow

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// reconcileStore applies the built-in store if a durable flow needs it, and otherwise deletes its Deployment and
// Service. Its PVC is never deleted.
func (p *modulePass) reconcileStore(ctx context.Context, running bool) error {
	spec := cmp.Or(p.module.Spec.Store, &v1alpha1.FlowStore{})
	durable := slices.ContainsFunc(p.flows, func(flow v1alpha1.Flow) bool { return flow.Spec.Durable })
	if !durable && p.editPending() {
		return nil
	}
	live, err := children.Find[appsv1.Deployment](ctx, p.Children, names.Store)
	if err != nil {
		return err
	}
	if !durable || spec.URL != "" {
		return p.deleteStore(ctx, live)
	}

	if err := p.checkStoreCanStart(ctx, live); err != nil {
		return err
	}
	if err := p.Children.Apply(ctx, buildStorePVC(spec), children.Policy{WriteOnce: true, Outlive: true}); err != nil {
		return err
	}
	store := buildStore(p.module, p.family.Image)
	if err := p.fitToCluster(ctx, &store.Spec.Template.Spec); err != nil {
		return err
	}
	// The store stops last, because a module that is ending still finishes its steps.
	hasPods := func(module v1alpha1.FlowModule) bool { return len(p.podsOf(ctx, names.Module(module.Name))) > 0 }
	p.scale(store, running || slices.ContainsFunc(p.modules, hasPods))
	if err := p.Children.Apply(ctx, store, children.Policy{}); err != nil {
		return err
	}
	return p.Children.Apply(ctx, buildService(names.Store, storeLabels(), "nats", names.StorePort), children.Policy{})
}

func (p *modulePass) deleteStore(ctx context.Context, live *appsv1.Deployment) error {
	if live != nil {
		if err := p.Children.Delete(ctx, live, metav1.DeletePropagationBackground); err != nil {
			return err
		}
	}
	return p.Children.Prune(ctx, &corev1.ServiceList{})
}

// checkStoreCanStart returns a problem while the store must not be created: either its PVC has yet to be restored from
// a backup, or the pod of an earlier store is still using that PVC.
func (p *modulePass) checkStoreCanStart(ctx context.Context, live *appsv1.Deployment) error {
	pvc, err := children.Find[corev1.PersistentVolumeClaim](ctx, p.Children, names.Store)
	if err != nil {
		return err
	}
	for i := range p.flows {
		flow := &p.flows[i]
		awaited := restore.Awaited(flow, "PersistentVolumeClaim", names.Store)
		if awaited != nil && pvc == nil && flow.Spec.Durable {
			return health.Stalled(awaited.Reason, "the Flow %s waits: %s", flow.Name, awaited.Message)
		}
	}
	if old := p.podsOf(ctx, names.Store); live == nil && len(old) > 0 {
		return health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for the store's old pod %s to end", old[0].Name)
	}
	return nil
}
