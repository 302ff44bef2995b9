package application

import (
	"context"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// This file keeps a new pod from starting while an old pod still writes to its volume. Kubernetes does not prevent
// that: a Deployment replaces a pod as soon as it starts terminating, and ReadWriteOnce allows any number of pods on
// one node. Two database servers on one data directory would corrupt it.

// sharedVolume describes a volume that an old pod and a new one could both write to, or returns "".
// A StatefulSet has none, since it never makes a pod while one of the same name exists.
func (w *workload) sharedVolume() string {
	if w.statefulSet {
		return ""
	}
	return pods.LastingVolume(&w.template.Spec)
}

// beforeStart returns what a workload with zero replicas must wait for before it is scaled up, or nil. cached are the
// workload's pods in the cache.
func (p *pass) beforeStart(ctx context.Context, work *workload, cached []corev1.Pod) (*health.Problem, error) {
	volume := work.sharedVolume()
	switch {
	case volume == "" || work.replicas > 0:
		return nil, nil
	case len(cached) > 0:
		return waitingFor(cached, volume), nil
	case work.object != nil && (!work.rollout.Observed || work.total > 0):
		// A pod that was requested just before the scale to zero may not have appeared yet.
		return health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for Kubernetes to confirm that no old pod has %s", volume), nil
	case p.app.Spec.WorkloadRef == nil:
		// The label also finds the pods of an earlier Application of this name, and those of another type of workload.
		return p.awaitPods(ctx, volume, p.ownPods(), func(*corev1.Pod) bool { return true })
	}
	return p.awaitPods(ctx, volume, work.selector, func(pod *corev1.Pod) bool {
		return pods.WorkloadKey(pod) == kube.Key(workloadOf(p.app))
	})
}

// beforeRun is like beforeStart, for a Job. live is nil if the Job does not exist yet.
func (p *pass) beforeRun(ctx context.Context, live *batchv1.Job) (*health.Problem, error) {
	if live != nil && (jobs.Ended(live) || !ptr.Deref(live.Spec.Suspend, false)) {
		return nil, nil
	}
	volume := pods.LastingVolume(&buildJob(p.app, "", false).Spec.Template.Spec)
	return p.awaitPods(ctx, volume, p.ownPods(), func(*corev1.Pod) bool { return true })
}

// beforeSchedule is like beforeStart, for a CronJob. It ignores the pods of the CronJob's own Jobs, because
// concurrencyPolicy decides whether those may overlap.
func (p *pass) beforeSchedule(ctx context.Context, desired *batchv1.CronJob) (*health.Problem, error) {
	live, err := children.Find[batchv1.CronJob](ctx, p.Children, desired.Name)
	if err != nil || *desired.Spec.Suspend || live != nil && !ptr.Deref(live.Spec.Suspend, false) {
		return nil, err
	}
	volume := pods.LastingVolume(&desired.Spec.JobTemplate.Spec.Template.Spec)
	return p.awaitPods(ctx, volume, p.ownPods(), func(pod *corev1.Pod) bool {
		isRun := strings.HasPrefix(kube.ControllerKey(pod), kube.Key("Job", desired.Name+"-"))
		return live == nil || !isRun
	})
}

// awaitOldPods describes a Job or a CronJob that cannot begin yet.
func (r *result) awaitOldPods(problem *health.Problem) {
	r.problem = problem
	r.outcome = power.Outcome{State: v1alpha1.StateStarting, Awaits: problem.Message}
	r.progressing = true
	r.progressReason = problem.Reason
}

func (p *pass) ownPods() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: podLabel(p.app)}
}

// awaitPods returns a problem while an old pod that matches selector has not terminated. It reads from the API server,
// because a new pod may be missing from the cache for a moment.
func (p *pass) awaitPods(
	ctx context.Context,
	volume string,
	selector *metav1.LabelSelector,
	isOld func(*corev1.Pod) bool,
) (*health.Problem, error) {
	if volume == "" {
		return nil, nil
	}
	matching, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	err = p.Client.Live.List(ctx, &list, client.InNamespace(p.app.Namespace), client.MatchingLabelsSelector{Selector: matching})
	if err != nil {
		return nil, health.Unobserved("its old pods", err)
	}
	old := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pods.Finished(&pod) || !isOld(&pod) })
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
