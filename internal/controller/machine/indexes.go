package machine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// The names of the cache's field indexes.
const (
	fleetIndex = "fleet"
	typeIndex  = "type"
	// diskIndex finds the Instances that list a Disk, and the Disks that are bound to an Instance.
	diskIndex    = "disk"
	subnetIndex  = "subnet"
	networkIndex = "network"
	nodeIndex    = "node"
	// snapshotIndex finds the Instances that have yet to be made from a Snapshot, and sourceIndex the Snapshots of an Instance.
	snapshotIndex = "snapshot"
	sourceIndex   = "source"
	// waitingIndex has a single key, under which are the Instances that wait for another to release room or an address.
	waitingIndex = "waiting"
)

var waitsForOthers = []string{
	v1alpha1.ReasonUnschedulable,
	v1alpha1.ReasonNoRoom,
	v1alpha1.ReasonQuotaExceeded,
	v1alpha1.ReasonSubnetFull,
	v1alpha1.ReasonAddressTaken,
}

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

func snapshotOf(instance *v1alpha1.Instance) []string {
	name, _ := pendingRestore(instance)
	return []string{name}
}

func typeOf(instance *v1alpha1.Instance) []string {
	return []string{string(instance.Spec.InstanceTypeRef.Name)}
}

func waitingKeyOf(instance *v1alpha1.Instance) []string {
	ready := meta.FindStatusCondition(instance.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && slices.Contains(waitsForOthers, ready.Reason) {
		return []string{waitingIndex}
	}
	return nil
}

func index(ctx context.Context, indexer client.FieldIndexer) error {
	instance := &v1alpha1.Instance{}
	disk := &v1alpha1.Disk{}
	snapshot := &v1alpha1.Snapshot{}
	instanceOfSnapshot := func(snapshot *v1alpha1.Snapshot) []string { return []string{string(snapshot.Spec.InstanceRef.Name)} }
	instanceOfDisk := func(disk *v1alpha1.Disk) []string {
		return []string{cmp.Or(disk.Status.InstanceRef, &v1alpha1.ClaimRef{}).Name}
	}
	networkOf := func(subnet *v1alpha1.Subnet) []string { return []string{string(subnet.Spec.NetworkRef.Name)} }
	nodeOf := func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} }
	return errors.Join(
		children.Index(ctx, indexer, disk),
		kube.Index(ctx, indexer, instance, fleetIndex, fleetsOf),
		kube.Index(ctx, indexer, instance, snapshotIndex, snapshotOf),
		kube.Index(ctx, indexer, instance, typeIndex, typeOf),
		kube.Index(ctx, indexer, instance, diskIndex, disksNamedBy),
		kube.Index(ctx, indexer, instance, subnetIndex, subnetsUsedBy),
		kube.Index(ctx, indexer, instance, waitingIndex, waitingKeyOf),
		kube.Index(ctx, indexer, disk, fleetIndex, fleetsOf),
		kube.Index(ctx, indexer, snapshot, fleetIndex, fleetsOf),
		kube.Index(ctx, indexer, snapshot, sourceIndex, instanceOfSnapshot),
		kube.Index(ctx, indexer, disk, diskIndex, instanceOfDisk),
		kube.Index(ctx, indexer, &v1alpha1.Subnet{}, networkIndex, networkOf),
		kube.Index(ctx, indexer, &corev1.Pod{}, nodeIndex, nodeOf),
	)
}
