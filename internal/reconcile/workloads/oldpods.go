package workloads

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// This file keeps a new pod from starting while an old pod still writes to its volume. Kubernetes does not prevent
// that: a Deployment replaces a pod as soon as it starts terminating, and ReadWriteOnce allows any number of pods on
// one node. Two database servers on one data directory would corrupt it.

// SharedVolume describes a volume that an old pod and a new one could both write to, or returns "".
// A StatefulSet has none, since it never makes a pod while one of the same name exists.
func (w *Workload) SharedVolume() string {
	if w.Kind == v1alpha1.WorkloadStatefulSet || w.Kind == v1alpha1.WorkloadCronJob {
		return ""
	}
	return pods.LastingVolume(&w.Template.Spec)
}

// OldPods says where to look for pods that may still write to a volume.
type OldPods struct {
	Namespace string
	Selector  *metav1.LabelSelector
	// Matches narrows the selector. It may be nil.
	Matches func(*corev1.Pod) bool
}

// OwnPods returns the pods that the workload controls.
func (w *Workload) OwnPods() OldPods {
	return OldPods{
		Namespace: w.Object.GetNamespace(),
		Selector:  w.Selector,
		Matches:   func(pod *corev1.Pod) bool { return pods.WorkloadKey(pod) == w.Key() },
	}
}

// BeforeStart returns what a workload with zero replicas must wait for before it is scaled up, or nil. cached are the
// workload's pods in the cache.
func (w *Workload) BeforeStart(ctx context.Context, live client.Reader, cached []corev1.Pod, old OldPods) (*health.Problem, error) {
	volume := w.SharedVolume()
	switch {
	case volume == "" || w.Replicas > 0:
		return nil, nil
	case len(cached) > 0:
		return waitingFor(cached, volume), nil
	case w.Object != nil && (!w.Rollout.Observed || w.Total > 0):
		// A pod that was requested just before the scale to zero may not have appeared yet.
		return health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for Kubernetes to confirm that no old pod has %s", volume), nil
	}
	return old.Await(ctx, live, volume)
}

// Await returns a problem while any of the pods has not terminated, unless volume is "". It reads from the API server,
// because a new pod may be missing from the cache for a moment.
func (o OldPods) Await(ctx context.Context, live client.Reader, volume string) (*health.Problem, error) {
	if volume == "" {
		return nil, nil
	}
	matching, err := metav1.LabelSelectorAsSelector(o.Selector)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	err = live.List(ctx, &list, client.InNamespace(o.Namespace), client.MatchingLabelsSelector{Selector: matching})
	if err != nil {
		return nil, health.Unobserved("its old pods", err)
	}
	old := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pods.Finished(&pod) || o.Matches != nil && !o.Matches(&pod) })
	if len(old) == 0 {
		return nil, nil
	}
	return waitingFor(old, volume), nil
}

func waitingFor(old []corev1.Pod, volume string) *health.Problem {
	names := make([]string, len(old))
	for i := range old {
		names[i] = old[i].Name
	}
	slices.Sort(names)
	return health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for %s to end, so that two never write to %s at once: %s",
		health.Count(len(old), "old pod"), volume, health.Some(names))
}
