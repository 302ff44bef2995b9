package android

import (
	"cmp"
	"context"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Whatever writes to a layer must first create a pod that is named after that layer. Pod names are unique, so the API
// server allows only one writer, even if a cache is stale. A name cannot express that the base has many readers.
// Instead, its readers and its writer check for each other, and create their pods, under one lock in this process.

const (
	// labelLayer names the layer that a pod or a Job may write, and labelBase the base that it reads.
	labelLayer = "dormouse.dev/layer"
	labelBase  = "dormouse.dev/base"
)

// layerOf names the layer that device writes.
func layerOf(device *v1alpha1.RedroidInstance) string {
	if device.Spec.BaseMode {
		return baseOf(device)
	}
	return children.Name("android", string(device.Spec.DiffDataPVC), strconv.Itoa(int(device.Spec.Index)))
}

func baseOf(device *v1alpha1.RedroidInstance) string {
	return children.Name("android", string(device.Spec.SharedDataPVC), "base")
}

func layerLabels(device *v1alpha1.RedroidInstance) map[string]string {
	return map[string]string{labelLayer: layerOf(device), labelBase: baseOf(device)}
}

// claimsOf returns the PVCs that device mounts: first the one with the base and then, unless in base mode, the one with
// its layer.
func claimsOf(device *v1alpha1.RedroidInstance) []string {
	if device.Spec.BaseMode {
		return []string{string(device.Spec.SharedDataPVC)}
	}
	return []string{string(device.Spec.SharedDataPVC), string(device.Spec.DiffDataPVC)}
}

// checkClaim returns a problem if namespace has no such claim to mount.
func checkClaim(ctx context.Context, cache client.Reader, namespace, name string) error {
	var claim corev1.PersistentVolumeClaim
	err := cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &claim, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("PersistentVolumeClaim "+name, err)
	}
	if err != nil {
		return health.Stalled(v1alpha1.ReasonClaimNotFound,
			"there is no PersistentVolumeClaim %s in this namespace; create it, or name another",
			name)
	}
	return nil
}

// layerOwner chooses among the devices that are configured with the same layer. It prefers the device that controls the
// layer's pod, then the one whose status already has the layer, and then the oldest. Creating or editing a device
// therefore never takes a layer away from another.
func layerOwner(competitors []v1alpha1.RedroidInstance, layer string, pod *corev1.Pod) *v1alpha1.RedroidInstance {
	rank := func(device *v1alpha1.RedroidInstance) int {
		switch {
		case pod != nil && metav1.IsControlledBy(pod, device):
			return 0
		case device.Status.Layer == layer:
			return 1
		case hasClaimConflict(device):
			return 3
		}
		return 2
	}
	return new(slices.MinFunc(competitors, func(a, b v1alpha1.RedroidInstance) int {
		return cmp.Or(rank(&a)-rank(&b), byAge(&a, &b))
	}))
}

// claimLayer records the layer in the device's status, or returns a problem if it belongs to another device.
func (p *devicePass) claimLayer(ctx context.Context) error {
	device := p.device
	layer := layerOf(device)
	// Several devices in base mode may share one base, because they write to it one at a time.
	if !device.Spec.BaseMode {
		var competitors v1alpha1.RedroidInstanceList
		err := p.Client.List(
			ctx,
			&competitors,
			kube.Unsynced,
			client.UnsafeDisableDeepCopy,
			client.InNamespace(device.Namespace),
			client.MatchingFields{labelLayer: layer},
		)
		if err != nil {
			return health.Unobserved("RedroidInstances", err)
		}
		owner := layerOwner(append(competitors.Items, *p.Stored), layer, p.layerPod)
		if owner.Name != device.Name {
			device.Status.Layer = ""
			return health.Stalled(v1alpha1.ReasonDuplicateIndex, "index %d on claim %s is taken by the device %s; choose another index",
				device.Spec.Index, device.Spec.DiffDataPVC, owner.Name)
		}
	}
	device.Status.Layer = layer
	return nil
}

// hasClaimConflict reports whether device has been rejected with ClaimConflict. Such a device does not block any other.
func hasClaimConflict(device *v1alpha1.RedroidInstance) bool {
	ready := meta.FindStatusCondition(device.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonClaimConflict && ready.ObservedGeneration == device.Generation
}

// hasPrecedence reports whether other wins a conflict with device over a PVC. A device whose status already has its layer
// wins, and otherwise the older one.
func hasPrecedence(other, device *v1alpha1.RedroidInstance) bool {
	theirs := other.Status.Layer == layerOf(other)
	ours := device.Status.Layer == layerOf(device)
	if theirs != ours {
		return theirs
	}
	return !hasClaimConflict(other) && byAge(other, device) < 0
}

// checkClaimConflict returns a problem if a device with precedence uses this device's base PVC for layers, or its layer PVC as
// a base.
func (p *devicePass) checkClaimConflict(ctx context.Context) error {
	device := p.device
	for i, claim := range claimsOf(device) {
		var others v1alpha1.RedroidInstanceList
		err := p.Client.List(ctx, &others, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(device.Namespace),
			client.MatchingFields{claimIndex: claimKey(1-i, claim)})
		if err != nil {
			return health.Unobserved("RedroidInstances", err)
		}
		at := slices.IndexFunc(others.Items, func(other v1alpha1.RedroidInstance) bool { return hasPrecedence(&other, p.Stored) })
		if at >= 0 {
			device.Status.Layer = ""
			return health.Stalled(v1alpha1.ReasonClaimConflict,
				"the device %s uses the claim %s the other way round, and a base cannot hold layers; correct sharedDataPVC and diffDataPVC",
				others.Items[at].Name, claim)
		}
	}
	return nil
}

// claimKey returns the key of a PVC in claimIndex. place is its position in claimsOf: 0 for the base and 1 for the
// layer.
func claimKey(place int, claim string) string { return strconv.Itoa(place) + "/" + claim }

// devicesOnClaim returns a request for each device that mounts claim.
func devicesOnClaim(ctx context.Context, cache client.Reader, namespace, claim string) (requests []reconcile.Request) {
	for place := range 2 {
		found := kube.Requests(ctx, cache, &v1alpha1.RedroidInstanceList{},
			client.InNamespace(namespace), client.MatchingFields{claimIndex: claimKey(place, claim)})
		requests = append(requests, found...)
	}
	return requests
}

func byAge(a, b *v1alpha1.RedroidInstance) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
}

// baseLocks has a read-write lock for each base, chosen by hash. Two bases may share a lock, which only costs a short
// wait.
type baseLocks [64]sync.RWMutex

func (l *baseLocks) lock(device *v1alpha1.RedroidInstance) (unlock func()) {
	lock := &l[crc32.ChecksumIEEE([]byte(device.Namespace+"/"+baseOf(device)))%uint32(len(l))]
	if device.Spec.BaseMode {
		lock.Lock()
		return lock.Unlock
	}
	lock.RLock()
	return lock.RUnlock
}

// createIfDataUnused creates pod, unless another pod is using the device's data. The pods of run, which may be nil, do not count.
func (p *devicePass) createIfDataUnused(ctx context.Context, pod *corev1.Pod, run *turn) error {
	unlock := p.bases.lock(p.device)
	defer unlock()
	users, err := p.dataUsers(ctx)
	if err != nil {
		return err
	}
	users = slices.DeleteFunc(users, func(user corev1.Pod) bool { return run != nil && metav1.IsControlledBy(&user, run.job) })
	if len(users) > 0 {
		return inUse(p.device, users)
	}
	return p.Children.Apply(ctx, pod, children.Policy{WriteOnce: true})
}

// dataUsers returns the pods that must terminate before the device may have one.
func (p *devicePass) dataUsers(ctx context.Context) (users []corev1.Pod, err error) {
	var list corev1.PodList
	here := client.InNamespace(p.device.Namespace)
	base := baseOf(p.device)
	if p.device.Spec.BaseMode {
		// Read from the API server, because the cache may not yet have a reader that started a moment ago.
		if err := p.Client.Live.List(ctx, &list, here, client.MatchingLabels{labelBase: base}); err != nil {
			return nil, health.Unobserved("the pods that use the base", err)
		}
		users = list.Items
	} else {
		for _, layer := range []string{base, layerOf(p.device)} {
			// A Get waits until the cache has this process's own write of that pod, which the unsynced List below does
			// not.
			writer, err := p.podNamed(ctx, layer)
			if err != nil {
				return nil, err
			}
			if writer != nil && writer.Labels[labelLayer] == layer {
				users = append(users, *writer)
			}
			// Also look for pods by label. The pod of a task's Job can still be running after the Job has been deleted.
			err = p.Client.List(ctx, &list, kube.Unsynced, client.UnsafeDisableDeepCopy, here, client.MatchingFields{labelLayer: layer})
			if err != nil {
				return nil, health.Unobserved("the pods that use the layer", err)
			}
			users = append(users, list.Items...)
		}
	}
	// A finished pod no longer uses the data. But if it is named after the layer, it blocks that name until its owner
	// deletes it.
	return slices.DeleteFunc(users, func(pod corev1.Pod) bool { return pods.Finished(&pod) && pod.Name != layerOf(p.device) }), nil
}

func (p *devicePass) podNamed(ctx context.Context, name string) (*corev1.Pod, error) {
	var pod corev1.Pod
	if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.device.Namespace, Name: name}, &pod); err != nil {
		return nil, health.Unobserved("Pod "+name, client.IgnoreNotFound(err))
	}
	return &pod, nil
}

func inUse(device *v1alpha1.RedroidInstance, users []corev1.Pod) *health.Problem {
	var names []string
	for _, pod := range users {
		if task := pod.Labels[v1alpha1.LabelTask]; task != "" {
			names = append(names, "the task "+task)
		} else {
			names = append(names, "the device "+pod.Labels[v1alpha1.LabelDevice])
		}
	}
	slices.Sort(names)
	who := health.Some(slices.Compact(names))
	switch {
	case device.Spec.BaseMode:
		return health.Waiting(v1alpha1.ReasonLayerInUse,
			"the base cannot be written while it is in use by %s; wait, or stop them with dormouse suspend",
			who)
	case users[0].Labels[labelLayer] == baseOf(device):
		return health.Waiting(v1alpha1.ReasonLayerInUse,
			"its base is being written by %s; suspend or delete that once the base is prepared",
			who)
	}
	return health.Waiting(v1alpha1.ReasonLayerInUse, "its layer is still in use by %s; it starts once that has ended", who)
}
