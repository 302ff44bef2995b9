// Package flow reconciles the flow kinds. The flows themselves run in modules, whose code is in internal/flow.
package flow

import (
	"context"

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
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Family reconciles the flow kinds.
type Family struct {
	*power.Governor
	// Image is Dormouse's own image, which the standard module and the store run.
	Image string
	// OpenShift says that the cluster is one.
	OpenShift bool
}

// SetUp adds the controllers of the flow kinds to manager.
func (f *Family) SetUp(ctx context.Context, manager ctrl.Manager) error {
	if err := children.Index(ctx, manager.GetFieldIndexer(), &v1alpha1.FlowNode{}, &networkingv1.Ingress{}); err != nil {
		return err
	}
	for _, setUp := range []func(ctrl.Manager) error{f.setUpFlows, f.setUpModules, f.setUpProjects, f.setUpSignals, f.setUpTrackers} {
		if err := setUp(manager); err != nil {
			return err
		}
	}
	return nil
}

// enqueueAll enqueues all objects of a kind in the event's namespace. A namespace has few of each kind, so no index is
// needed.
func (f *Family) enqueueAll(list client.ObjectList) handler.EventHandler {
	return kube.EnqueueAll(f.Client, list)
}

func (f *Family) setUpFlows(manager ctrl.Manager) error {
	owner := children.EnqueueOwner("Flow")
	flows := f.enqueueAll(&v1alpha1.FlowList{})
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Flow{}).
		Watches(&v1alpha1.FlowNode{}, owner, builder.WithPredicates(predicate.Funcs{UpdateFunc: nodeChanged})).
		Watches(&corev1.Service{}, owner).
		Watches(&networkingv1.Ingress{}, owner).
		Watches(&v1alpha1.FlowModule{}, flows).
		Watches(&corev1.PersistentVolumeClaim{}, flows, builder.WithPredicates(predicate.NewPredicateFuncs(isStorePVC))).
		Complete(driver.New(f.Driver, driver.Kind[*v1alpha1.Flow]{Reconcile: flowReconciler{f}.reconcile}))
}

func (f *Family) setUpModules(manager ctrl.Manager) error {
	owner := children.EnqueueOwner("FlowModule")
	modules := f.enqueueAll(&v1alpha1.FlowModuleList{})
	return f.Controller(manager, &v1alpha1.FlowModule{}).
		// The standard module decides from what all the modules report, and the others follow its decision.
		Watches(&v1alpha1.FlowModule{}, modules).
		Watches(&appsv1.Deployment{}, owner).
		Watches(&corev1.Service{}, owner).
		Watches(&corev1.Service{}, modules, builder.WithPredicates(predicate.NewPredicateFuncs(selectsModulePods))).
		Watches(&corev1.PersistentVolumeClaim{}, owner).
		Watches(&corev1.ServiceAccount{}, owner).
		Watches(&rbacv1.RoleBinding{}, owner).
		Watches(&corev1.Pod{}, modules, builder.WithPredicates(predicate.NewPredicateFuncs(isModuleOrStorePod))).
		Watches(&v1alpha1.Flow{}, modules).
		Watches(&v1alpha1.FlowSignal{}, modules).
		Watches(&corev1.Namespace{}, modules, builder.WithPredicates(deletionBegins)).
		Complete(driver.New(f.Driver, f.moduleKind()))
}

func (f *Family) setUpProjects(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.FlowProject{}).
		Watches(&v1alpha1.Flow{}, f.enqueueAll(&v1alpha1.FlowProjectList{})).
		Complete(driver.New(f.Driver, driver.Kind[*v1alpha1.FlowProject]{Reconcile: f.reconcileProject}))
}

// setUpSignals does not use the driver, because a signal's status is written by a module. The controller writes it only
// for a missing node and after a restore.
func (f *Family) setUpSignals(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.FlowSignal{}).
		Watches(&v1alpha1.Flow{}, f.enqueueAll(&v1alpha1.FlowSignalList{}), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(health.RetryConflicts(f.Client, signalReconciler{f}))
}

func (f *Family) setUpTrackers(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.FlowTracker{}).
		Complete(driver.New(f.Driver, driver.Kind[*v1alpha1.FlowTracker]{Reconcile: f.reconcileTracker}))
}

// nodeChanged filters out updates of a FlowNode that change only status.metadata. Components keep their state there,
// and may change it many times a second. SlimNode has already removed it from both objects.
func nodeChanged(update event.UpdateEvent) bool {
	was := update.ObjectOld.(*v1alpha1.FlowNode)
	is := update.ObjectNew.(*v1alpha1.FlowNode)
	return was.Generation != is.Generation ||
		!equality.Semantic.DeepEqual(was.OwnerReferences, is.OwnerReferences) ||
		!equality.Semantic.DeepEqual(was.Status, is.Status)
}

// SlimNode is a cache transform that drops the fields of a FlowNode that only its module reads.
func SlimNode(node *v1alpha1.FlowNode) {
	node.Status.Metadata = nil
	node.Status.Ports = nil
}

// flowsInNamespaceOf lists the Flows in the same namespace as object.
func (f *Family) flowsInNamespaceOf(ctx context.Context, object client.Object) ([]v1alpha1.Flow, error) {
	var list v1alpha1.FlowList
	err := f.Client.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(object.GetNamespace()))
	return list.Items, health.Unobserved("Flows", err)
}

func isStorePVC(pvc client.Object) bool { return pvc.GetName() == names.Store }

func selectsModulePods(service client.Object) bool {
	return service.(*corev1.Service).Spec.Selector[v1alpha1.LabelFlowModule] != ""
}

func isModuleOrStorePod(pod client.Object) bool {
	return pod.GetLabels()[v1alpha1.LabelFlowModule] != "" || pods.WorkloadKey(pod.(*corev1.Pod)) == kube.Key("Deployment", names.Store)
}
