package machine

import (
	"context"
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// usage is an amount of the resources that hosts provide and quotas limit. Memory and storage are in bytes.
type usage struct{ cpus, memory, storage int64 }

func (u usage) plus(other usage) usage {
	return usage{u.cpus + other.cpus, u.memory + other.memory, u.storage + other.storage}
}

func (u usage) minus(other usage) usage {
	return u.plus(usage{-other.cpus, -other.memory, -other.storage})
}

// bytesText formats count as a quantity, rounded down to whole mebibytes.
func bytesText(count int64) string {
	return resource.NewQuantity(count>>20<<20, resource.BinarySI).String()
}

// lacks describes the part of u that does not fit in free, or returns "" if it all fits.
func (u usage) lacks(free usage) string {
	var short []string
	if u.cpus > max(free.cpus, 0) {
		short = append(short, fmt.Sprintf("%s (%d free)", health.Count(int(u.cpus), "CPU"), max(free.cpus, 0)))
	}
	if u.memory > max(free.memory, 0) {
		short = append(short, fmt.Sprintf("%s of memory (%s free)", bytesText(u.memory), bytesText(max(free.memory, 0))))
	}
	if u.storage > max(free.storage, 0) {
		short = append(short, fmt.Sprintf("%s of storage (%s free)", bytesText(u.storage), bytesText(max(free.storage, 0))))
	}
	return strings.Join(short, " and ")
}

func hostIsDown(status *v1alpha1.InstanceStatus) bool {
	host := status.Host
	return host == nil ||
		host.State == v1alpha1.HostHibernated ||
		host.State == v1alpha1.HostStopped ||
		host.State == v1alpha1.HostAwaitingSecrets ||
		host.State == v1alpha1.HostDeleted
}

// isDown reports whether the machine is not running, and its host has seen the assignment that tells it not to run.
func isDown(status *v1alpha1.InstanceStatus) bool {
	assigned := status.Assignment
	host := status.Host
	if assigned == nil {
		return true
	}
	// A machine that the agent has never created has no observedRevision. It counts as stopped.
	neverCreated := host != nil && host.State == v1alpha1.HostAwaitingSecrets || host == nil && assigned.Revision == 1
	return assigned.Power != v1alpha1.PowerOn &&
		hostIsDown(status) &&
		(neverCreated || host != nil && host.ObservedRevision == assigned.Revision)
}

// running returns what a machine uses while it runs. After a resize that is the larger of the two sizes, because a
// guest keeps its old size until it boots again.
func running(assigned v1alpha1.MachineSize, host *v1alpha1.HostStatus) usage {
	if host == nil {
		return usage{cpus: assigned.CPUs, memory: assigned.MemoryBytes}
	}
	return usage{cpus: max(assigned.CPUs, host.Size.CPUs), memory: max(assigned.MemoryBytes, host.Size.MemoryBytes)}
}

// rootDisk returns what has been granted to the root disk or, before that, what it asks for.
func rootDisk(instance *v1alpha1.Instance) usage {
	if assigned := instance.Status.Assignment; assigned != nil && assigned.RootDiskBytes > 0 {
		return usage{storage: assigned.RootDiskBytes}
	}
	return usage{storage: rootDiskRequest(instance)}
}

func rootDiskRequest(instance *v1alpha1.Instance) int64 {
	if instance.Spec.Image == "" && instance.Spec.SnapshotRef == nil {
		return 0
	}
	return instance.Spec.RootDiskSize.Value()
}

func usageOf(instance *v1alpha1.Instance) usage {
	switch status := &instance.Status; {
	case status.Assignment == nil:
		return usage{}
	case isDown(status):
		return rootDisk(instance)
	default:
		return rootDisk(instance).plus(running(status.Assignment.Size, status.Host))
	}
}

// used adds up the Instances, Disks and Snapshots that options select.
func used(ctx context.Context, cache client.Reader, options ...client.ListOption) (total usage, err error) {
	var instances v1alpha1.InstanceList
	var disks v1alpha1.DiskList
	var snapshots v1alpha1.SnapshotList
	options = append(options, client.UnsafeDisableDeepCopy)
	for _, list := range []client.ObjectList{&instances, &disks, &snapshots} {
		if err := cache.List(ctx, list, options...); err != nil {
			return total, health.Unobserved("Instances, Disks and Snapshots", err)
		}
	}
	for i := range snapshots.Items {
		total.storage += snapshots.Items[i].Status.SizeBytes
	}
	for i := range instances.Items {
		total = total.plus(usageOf(&instances.Items[i]))
	}
	for i := range disks.Items {
		total.storage += disks.Items[i].Status.SizeBytes
	}
	return total, nil
}

// freeOn returns the resources that a Fleet has left. If its host is also a Kubernetes node, the memory that pods
// request there counts as used.
func freeOn(ctx context.Context, cache children.Client, fleet *v1alpha1.Fleet) (usage, error) {
	taken, err := used(ctx, cache, client.MatchingFields{fleetIndex: fleet.Name})
	if err != nil {
		return usage{}, err
	}
	if node := fleet.Status.NodeName; node != "" {
		requested, err := requestedOn(ctx, cache, node)
		if err != nil {
			return usage{}, err
		}
		taken.memory += requested
	}
	all := fleet.Status.Allocatable
	return usage{all.Cpu().Value(), all.Memory().Value(), all.Storage().Value()}.minus(taken), nil
}

// requestedOn returns the memory that a node's pods request. It leaves out what reservation pods request on behalf of
// machines, because the machines are counted separately.
func requestedOn(ctx context.Context, cache client.Reader, node string) (memory int64, err error) {
	var list corev1.PodList
	if err := cache.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{nodeIndex: node}); err != nil {
		return 0, health.Unobserved("the pods of the node "+node, err)
	}
	for i := range list.Items {
		pod := &list.Items[i]
		if !pods.Finished(pod) {
			requests := pods.Requests(&pod.Spec, 1)
			memory += max(requests.Memory().Value()-reservedBy(ctx, cache, pod, node), 0)
		}
	}
	return memory, nil
}

// reservedBy returns the memory of the machine on node whose reservation pod is pod, or 0 if there is no such machine.
func reservedBy(ctx context.Context, cache client.Reader, pod *corev1.Pod, node string) int64 {
	name := pod.Labels[v1alpha1.LabelInstance]
	if pod.Name != reservationName(name) {
		return 0
	}
	var instance v1alpha1.Instance
	err := cache.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, &instance)
	if err != nil || instance.Status.Fleet != node || instance.Status.Assignment == nil {
		return 0
	}
	return running(instance.Status.Assignment.Size, instance.Status.Host).memory
}

// checkQuota returns a problem if a ResourceQuota of namespace has no room for more.
func checkQuota(ctx context.Context, cache client.Reader, namespace string, more usage) error {
	var quotas corev1.ResourceQuotaList
	err := cache.List(ctx, &quotas, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(namespace))
	if err != nil || len(quotas.Items) == 0 {
		return health.Unobserved("ResourceQuotas", err)
	}
	taken, err := used(ctx, cache, client.InNamespace(namespace))
	if err != nil {
		return err
	}
	for _, quota := range quotas.Items {
		limit := func(key corev1.ResourceName) int64 {
			if hard, ok := quota.Spec.Hard[key]; ok {
				return hard.Value()
			}
			return math.MaxInt64
		}
		lack := more.lacks(usage{limit(v1alpha1.QuotaCPU), limit(v1alpha1.QuotaMemory), limit(v1alpha1.QuotaStorage)}.minus(taken))
		if lack != "" {
			return health.Waiting(v1alpha1.ReasonQuotaExceeded,
				"the quota %s has no room for %s; put another machine to sleep or delete it, or ask an administrator for more",
				quota.Name, lack)
		}
	}
	return nil
}

// lackOfRoom returns an error if the namespace's quota does not allow more, and otherwise names what fleet lacks for it. fleet is nil
// for something that has no host yet.
func lackOfRoom(ctx context.Context, cache children.Client, namespace string, fleet *v1alpha1.Fleet, more usage) (string, error) {
	if err := checkQuota(ctx, cache, namespace, more); err != nil || fleet == nil {
		return "", err
	}
	free, err := freeOn(ctx, cache, fleet)
	if err != nil {
		return "", err
	}
	return more.lacks(free), nil
}
