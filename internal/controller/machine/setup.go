package machine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// onChange returns a predicate that lets an update through only if differs returns true.
func onChange[Kind client.Object](differs func(was, is Kind) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{
		UpdateFunc: func(update event.UpdateEvent) bool { return differs(update.ObjectOld.(Kind), update.ObjectNew.(Kind)) },
	})
}

// enqueueNamed enqueues the objects that an Instance refers to by name. If namespaced is set, they are in the
// Instance's namespace.
func enqueueNamed(namespaced bool, names func(*v1alpha1.Instance) []string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) (requests []ctrl.Request) {
		for _, name := range names(object.(*v1alpha1.Instance)) {
			if name == "" {
				continue
			}
			key := client.ObjectKey{Name: name}
			if namespaced {
				key.Namespace = object.GetNamespace()
			}
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
		return requests
	})
}

// SetUp starts the controllers of all the machine kinds.
func (f *Family) SetUp(ctx context.Context, manager ctrl.Manager) error {
	if err := index(ctx, manager.GetFieldIndexer()); err != nil {
		return err
	}
	f.copies = newCopies(ctx)
	controllers := []func(ctrl.Manager) error{
		f.setUpInstances, f.setUpDisks, f.setUpSnapshots, f.setUpFleets, f.setUpTypes, f.setUpNetworks, f.setUpSubnets,
	}
	for _, setUp := range controllers {
		if err := setUp(manager); err != nil {
			return err
		}
	}
	return nil
}

// notHeartbeat filters out updates of a Fleet that are only heartbeats.
var notHeartbeat = onChange(func(was, is *v1alpha1.Fleet) bool {
	return was.Generation != is.Generation ||
		was.Status.State != is.Status.State ||
		was.Status.Certificate != is.Status.Certificate ||
		!equality.Semantic.DeepEqual(was.Labels, is.Labels) ||
		!equality.Semantic.DeepEqual(was.Status.Allocatable, is.Status.Allocatable)
})

// usageChanged lets through updates in which an Instance has acquired or released resources or devices.
var usageChanged = onChange(func(was, is *v1alpha1.Instance) bool {
	return usageOf(was) != usageOf(is) ||
		isDown(&was.Status) != isDown(&is.Status) ||
		!slices.Equal(devicesOf(&was.Status), devicesOf(&is.Status))
})

func (f *Family) setUpInstances(manager ctrl.Manager) error {
	instances := &v1alpha1.InstanceList{}
	owner := children.EnqueueOwner("Instance")
	waiting := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []ctrl.Request {
		return kube.Requests(ctx, f.Client, &v1alpha1.InstanceList{}, client.MatchingFields{waitingIndex: waitingIndex})
	})
	hostOrRestartChanged := onChange(func(was, is *v1alpha1.Instance) bool {
		return !equality.Semantic.DeepEqual(was.Status.Host, is.Status.Host) ||
			was.Status.Fleet != is.Status.Fleet ||
			was.Annotations[v1alpha1.AnnotationRestart] != is.Annotations[v1alpha1.AnnotationRestart]
	})
	return f.Controller(manager, &v1alpha1.Instance{}).
		Watches(&v1alpha1.Instance{}, &handler.EnqueueRequestForObject{}, hostOrRestartChanged).
		Watches(&v1alpha1.Instance{}, waiting, usageChanged).
		Watches(&corev1.Service{}, owner).
		Watches(&corev1.Pod{}, owner).
		Watches(&v1alpha1.Fleet{}, kube.EnqueueIndexed(f.Client, instances, fleetIndex), notHeartbeat).
		Watches(&v1alpha1.Fleet{}, waiting, notHeartbeat).
		Watches(&v1alpha1.InstanceType{}, kube.EnqueueIndexed(f.Client, instances, typeIndex)).
		Watches(&v1alpha1.Disk{}, kube.EnqueueIndexed(f.Client, instances, diskIndex)).
		Watches(&v1alpha1.Snapshot{}, kube.EnqueueIndexed(f.Client, instances, snapshotIndex)).
		Watches(&v1alpha1.Network{}, kube.EnqueueAll(f.Client, instances)).
		Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, instances)).
		Watches(&corev1.ResourceQuota{}, waiting, builder.WithPredicates(quotaChanged)).
		Complete(driver.New(f.Driver, f.instanceKind()))
}

func (f *Family) setUpDisks(manager ctrl.Manager) error {
	disks := &v1alpha1.DiskList{}
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Disk{}).
		Watches(&v1alpha1.Instance{}, kube.EnqueueIndexed(f.Client, disks, diskIndex)).
		Watches(&v1alpha1.DiskType{}, kube.EnqueueAll(f.Client, disks)).
		Watches(&v1alpha1.Fleet{}, kube.EnqueueAll(f.Client, disks), notHeartbeat).
		Watches(&corev1.ResourceQuota{}, kube.EnqueueAll(f.Client, disks), builder.WithPredicates(quotaChanged)).
		Complete(driver.New(f.Driver, f.diskKind()))
}

func (f *Family) setUpSnapshots(manager ctrl.Manager) error {
	snapshots := &v1alpha1.SnapshotList{}
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Snapshot{}).
		Watches(&v1alpha1.Instance{}, kube.EnqueueIndexed(f.Client, snapshots, sourceIndex)).
		Watches(&v1alpha1.Instance{}, enqueueNamed(true, snapshotOf)).
		Watches(&v1alpha1.Fleet{}, kube.EnqueueIndexed(f.Client, snapshots, fleetIndex), notHeartbeat).
		Watches(&corev1.ResourceQuota{}, kube.EnqueueAll(f.Client, snapshots), builder.WithPredicates(quotaChanged)).
		Complete(driver.New(f.Driver, f.snapshotKind()))
}

func (f *Family) setUpFleets(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Fleet{}).
		Watches(&v1alpha1.Instance{}, enqueueNamed(false, fleetsOf), usageChanged).
		Complete(driver.New(f.Driver, f.fleetKind()))
}

// setUpTypes does not use the driver, because an InstanceType has no status.
func (f *Family) setUpTypes(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.InstanceType{}).
		Watches(&v1alpha1.Instance{}, enqueueNamed(false, typeOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(health.RetryConflicts(f.Client, typeReconciler{f}))
}

func (f *Family) setUpNetworks(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Network{}).
		Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, &v1alpha1.NetworkList{})).
		Complete(driver.New(f.Driver, f.networkKind()))
}

func (f *Family) setUpSubnets(manager ctrl.Manager) error {
	subnets := &v1alpha1.SubnetList{}
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Subnet{}).
		Watches(&v1alpha1.Instance{}, enqueueNamed(true, subnetsUsedBy), usageChanged).
		Watches(&v1alpha1.Network{}, kube.EnqueueIndexed(f.Client, subnets, networkIndex)).
		Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, subnets)).
		Complete(driver.New(f.Driver, f.subnetKind()))
}

// quotaChanged lets through changes to a ResourceQuota's limits, and filters out updates of its usage.
var quotaChanged = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	return !equality.Semantic.DeepEqual(
		update.ObjectOld.(*corev1.ResourceQuota).Spec.Hard,
		update.ObjectNew.(*corev1.ResourceQuota).Spec.Hard,
	)
}}
