package machine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	fleetIndex, typeIndex, diskIndex     = "fleet", "type", "disk"
	subnetIndex, networkIndex, nodeIndex = "subnet", "network", "node"
	// waitingIndex has one key, for the Instances that wait for what another may give up.
	waitingIndex = "waiting"
)

var waitsForOthers = []string{v1alpha1.ReasonUnschedulable, v1alpha1.ReasonNoRoom, v1alpha1.ReasonQuotaExceeded, v1alpha1.ReasonSubnetFull, v1alpha1.ReasonAddressTaken}

func disksNamedBy(instance *v1alpha1.Instance) (names []string) {
	for _, entry := range instance.Spec.Disks {
		names = append(names, diskName(instance, entry))
	}
	return names
}

func subnetsUsedBy(instance *v1alpha1.Instance) (names []string) {
	if assigned := instance.Status.Assignment; assigned != nil {
		for _, nic := range assigned.Interfaces {
			names = append(names, nic.Subnet)
		}
	}
	return names
}

// onChange passes an update only if differs says so.
func onChange[Kind client.Object](differs func(was, is Kind) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool { return differs(update.ObjectOld.(Kind), update.ObjectNew.(Kind)) }})
}

// naming enqueues the objects that an Instance names, in its namespace or, for a kind that has none, outside it.
func naming(namespaced bool, names func(*v1alpha1.Instance) []string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) (requests []ctrl.Request) {
		for _, name := range names(object.(*v1alpha1.Instance)) {
			if key := (client.ObjectKey{Name: name}); name != "" {
				if namespaced {
					key.Namespace = object.GetNamespace()
				}
				requests = append(requests, ctrl.Request{NamespacedName: key})
			}
		}
		return requests
	})
}

// SetUp starts the controllers of all the machine kinds.
func (f *Family) SetUp(ctx context.Context, manager ctrl.Manager) error {
	instance, indexer := &v1alpha1.Instance{}, manager.GetFieldIndexer()
	fleetOf := func(i *v1alpha1.Instance) []string { return []string{i.Status.Fleet} }
	typeOf := func(i *v1alpha1.Instance) []string { return []string{string(i.Spec.InstanceTypeRef.Name)} }
	if err := errors.Join(
		children.Index(ctx, indexer, &v1alpha1.Disk{}),
		kube.Index(ctx, indexer, instance, fleetIndex, fleetOf), kube.Index(ctx, indexer, instance, typeIndex, typeOf),
		kube.Index(ctx, indexer, instance, diskIndex, disksNamedBy), kube.Index(ctx, indexer, instance, subnetIndex, subnetsUsedBy),
		kube.Index(ctx, indexer, instance, waitingIndex, func(i *v1alpha1.Instance) []string {
			if ready := meta.FindStatusCondition(i.Status.Conditions, v1alpha1.ConditionReady); ready != nil && slices.Contains(waitsForOthers, ready.Reason) {
				return []string{waitingIndex}
			}
			return nil
		}),
		kube.Index(ctx, indexer, &v1alpha1.Disk{}, fleetIndex, func(d *v1alpha1.Disk) []string { return []string{d.Status.Fleet} }),
		kube.Index(ctx, indexer, &v1alpha1.Subnet{}, networkIndex, func(s *v1alpha1.Subnet) []string { return []string{string(s.Spec.NetworkRef.Name)} }),
		kube.Index(ctx, indexer, &corev1.Pod{}, nodeIndex, func(p *corev1.Pod) []string { return []string{p.Spec.NodeName} }),
	); err != nil {
		return err
	}
	instances, disks := &v1alpha1.InstanceList{}, &v1alpha1.DiskList{}
	waiting := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []ctrl.Request {
		return kube.Requests(ctx, f.Client, &v1alpha1.InstanceList{}, client.MatchingFields{waitingIndex: waitingIndex})
	})
	notHeartbeat := onChange(func(was, is *v1alpha1.Fleet) bool {
		return was.Generation != is.Generation || was.Status.State != is.Status.State || !equality.Semantic.DeepEqual(was.Labels, is.Labels) ||
			!equality.Semantic.DeepEqual(was.Status.Allocatable, is.Status.Allocatable) || was.Status.Certificate != is.Status.Certificate
	})
	holdings := onChange(func(was, is *v1alpha1.Instance) bool {
		return usageOf(was) != usageOf(is) || isDown(&was.Status) != isDown(&is.Status) || !slices.Equal(devicesOf(&was.Status), devicesOf(&is.Status))
	})
	owner := children.EnqueueOwner("Instance")
	return errors.Join(
		f.Controller(manager, instance, instances).
			Watches(instance, &handler.EnqueueRequestForObject{}, onChange(func(was, is *v1alpha1.Instance) bool {
				return !equality.Semantic.DeepEqual(was.Status.Host, is.Status.Host) || was.Status.Fleet != is.Status.Fleet ||
					was.Annotations[v1alpha1.AnnotationRestart] != is.Annotations[v1alpha1.AnnotationRestart]
			})).
			Watches(instance, waiting, holdings).
			Watches(&corev1.Service{}, owner).Watches(&corev1.Pod{}, owner).
			Watches(&v1alpha1.Fleet{}, kube.EnqueueIndexed(f.Client, instances, fleetIndex), notHeartbeat).Watches(&v1alpha1.Fleet{}, waiting, notHeartbeat).
			Watches(&v1alpha1.InstanceType{}, kube.EnqueueIndexed(f.Client, instances, typeIndex)).
			Watches(&v1alpha1.Disk{}, kube.EnqueueIndexed(f.Client, instances, diskIndex)).
			Watches(&v1alpha1.Network{}, kube.EnqueueAll(f.Client, instances)).Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, instances)).
			Watches(&corev1.ResourceQuota{}, waiting, builder.WithPredicates(quotaChanged)).
			Complete(health.Reconciler(f.Client, instanceReconciler{f})),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Disk{}).
			Watches(instance, kube.EnqueueIndexed(f.Client, disks, diskIndex)).
			Watches(&v1alpha1.DiskType{}, kube.EnqueueAll(f.Client, disks)).Watches(&v1alpha1.Fleet{}, kube.EnqueueAll(f.Client, disks), notHeartbeat).
			Watches(&corev1.ResourceQuota{}, kube.EnqueueAll(f.Client, disks), builder.WithPredicates(quotaChanged)).
			Complete(health.Reconciler(f.Client, diskReconciler{f})),
		kube.Index(ctx, indexer, &v1alpha1.Disk{}, diskIndex, func(d *v1alpha1.Disk) []string {
			return []string{cmp.Or(d.Status.InstanceRef, &v1alpha1.ClaimRef{}).Name}
		}),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Fleet{}).Watches(instance, naming(false, fleetOf), holdings).
			Complete(health.Reconciler(f.Client, fleetReconciler{f, &sync.Map{}})),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.InstanceType{}).Watches(instance, naming(false, typeOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Complete(health.Reconciler(f.Client, typeReconciler{f})),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Network{}).Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, &v1alpha1.NetworkList{})).
			Complete(health.Reconciler(f.Client, networkReconciler{f})),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.Subnet{}).Watches(instance, naming(true, subnetsUsedBy), holdings).
			Watches(&v1alpha1.Network{}, kube.EnqueueIndexed(f.Client, &v1alpha1.SubnetList{}, networkIndex)).Watches(&v1alpha1.Subnet{}, kube.EnqueueAll(f.Client, &v1alpha1.SubnetList{})).
			Complete(health.Reconciler(f.Client, subnetReconciler{f})),
	)
}

// quotaChanged passes over Kubernetes' own counting.
var quotaChanged = predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
	return !equality.Semantic.DeepEqual(update.ObjectOld.(*corev1.ResourceQuota).Spec.Hard, update.ObjectNew.(*corev1.ResourceQuota).Spec.Hard)
}}
