// Package flow holds the controller's part of the flow family. The packages below it run the flows.
package flow

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Family reconciles the flow kinds.
type Family struct {
	*power.Governor
	// Image is Dormouse's own, which the standard module and the store run.
	Image string
}

// SetUp starts its controllers.
func (f *Family) SetUp(ctx context.Context, manager ctrl.Manager) error {
	// A namespace has few of each, so a change of one kind simply concerns all of another.
	every := func(list client.ObjectList) handler.EventHandler { return kube.EnqueueAll(f.Client, list) }
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	flow, module := children.EnqueueOwner("Flow"), children.EnqueueOwner("FlowModule")
	control := func(kind client.Object) *builder.Builder { return ctrl.NewControllerManagedBy(manager).For(kind) }
	return errors.Join(
		children.Index(ctx, manager.GetFieldIndexer(), &v1alpha1.FlowNode{}, &networkingv1.Ingress{}),
		control(&v1alpha1.Flow{}).
			Watches(&v1alpha1.FlowNode{}, flow, builder.WithPredicates(predicate.Funcs{UpdateFunc: beyondMetadata})).
			Watches(&corev1.Service{}, flow).Watches(&networkingv1.Ingress{}, flow).
			Watches(&v1alpha1.FlowModule{}, every(&v1alpha1.FlowList{})).
			Watches(&corev1.PersistentVolumeClaim{}, every(&v1alpha1.FlowList{}), builder.WithPredicates(predicate.NewPredicateFuncs(isStoreClaim))).
			Complete(health.Reconciler(f.Client, flowReconciler{f})),
		control(&v1alpha1.FlowModule{}).
			Watches(&appsv1.Deployment{}, module).Watches(&corev1.Service{}, module).Watches(&corev1.PersistentVolumeClaim{}, module).
			Watches(&corev1.ServiceAccount{}, module).Watches(&rbacv1.RoleBinding{}, module).Watches(&corev1.Pod{}, kube.EnqueueLabel(v1alpha1.LabelFlowModule)).
			Watches(&v1alpha1.Flow{}, every(&v1alpha1.FlowModuleList{})).
			Complete(health.Reconciler(f.Client, moduleReconciler{f})),
		control(&v1alpha1.FlowProject{}).Watches(&v1alpha1.Flow{}, every(&v1alpha1.FlowProjectList{})).Complete(health.Reconciler(f.Client, projectReconciler{f})),
		control(&v1alpha1.FlowSignal{}).Watches(&v1alpha1.Flow{}, every(&v1alpha1.FlowSignalList{}), specChanged).Complete(health.Reconciler(f.Client, signalReconciler{f})),
		control(&v1alpha1.FlowTracker{}).Complete(health.Reconciler(f.Client, trackerReconciler{f})),
	)
}

// beyondMetadata passes over the state that components keep, which may change many times a second.
func beyondMetadata(update event.UpdateEvent) bool {
	was, is := update.ObjectOld.(*v1alpha1.FlowNode), update.ObjectNew.(*v1alpha1.FlowNode)
	return was.Generation != is.Generation || !equality.Semantic.DeepEqual(was.OwnerReferences, is.OwnerReferences) || !equality.Semantic.DeepEqual(was.Status, is.Status)
}

// SlimNode drops from a cached FlowNode what only its module reads.
func SlimNode(node *v1alpha1.FlowNode) { node.Status.Metadata, node.Status.Ports = nil, nil }

func (f *Family) flowsNear(ctx context.Context, near client.Object) ([]v1alpha1.Flow, error) {
	var list v1alpha1.FlowList
	err := f.Client.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(near.GetNamespace()))
	return list.Items, health.Unobserved("Flows", err)
}

// finish publishes status, unless the pass lost a race.
func (f *Family) finish(ctx context.Context, report *health.Report, before, after v1alpha1.Object, recheck time.Duration) (ctrl.Result, error) {
	if !report.Outdated() {
		report.Add(f.Publish(ctx, before, after))
	}
	return report.Result(recheck)
}

func isStoreClaim(claim client.Object) bool { return claim.GetName() == names.Store }
