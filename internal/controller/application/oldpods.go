package application

import (
	"context"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// This file keeps a new pod from starting while an old pod still writes to its volume, for each type of workload.

// beforeStart returns what a workload with zero replicas must wait for before it is scaled up, or nil. cached are the
// workload's pods in the cache.
func (p *pass) beforeStart(ctx context.Context, work *workloads.Workload, cached []corev1.Pod) (*health.Problem, error) {
	if p.app.Spec.WorkloadRef != nil {
		return work.BeforeStart(ctx, p.Client.Live, cached, work.OwnPods())
	}
	return work.BeforeStart(ctx, p.Client.Live, cached, p.ownPods())
}

// beforeRun is like beforeStart, for a Job. live is nil if the Job does not exist yet.
func (p *pass) beforeRun(ctx context.Context, live *batchv1.Job) (*health.Problem, error) {
	if live != nil && (jobs.Ended(live) || !ptr.Deref(live.Spec.Suspend, false)) {
		return nil, nil
	}
	volume := pods.LastingVolume(&buildJob(p.app, "", false).Spec.Template.Spec)
	return p.ownPods().Await(ctx, p.Client.Live, volume)
}

// beforeSchedule is like beforeStart, for a CronJob. It ignores the pods of the CronJob's own Jobs, because
// concurrencyPolicy decides whether those may overlap.
func (p *pass) beforeSchedule(ctx context.Context, desired *batchv1.CronJob) (*health.Problem, error) {
	live, err := children.Find[batchv1.CronJob](ctx, p.Children, desired.Name)
	if err != nil || *desired.Spec.Suspend || live != nil && !ptr.Deref(live.Spec.Suspend, false) {
		return nil, err
	}
	volume := pods.LastingVolume(&desired.Spec.JobTemplate.Spec.Template.Spec)
	old := p.ownPods()
	old.Matches = func(pod *corev1.Pod) bool {
		isRun := strings.HasPrefix(kube.ControllerKey(pod), kube.Key("Job", desired.Name+"-"))
		return live == nil || !isRun
	}
	return old.Await(ctx, p.Client.Live, volume)
}

// awaitOldPods describes a Job or a CronJob that cannot begin yet.
func (r *result) awaitOldPods(problem *health.Problem) {
	r.problem = problem
	r.outcome = power.Outcome{State: v1alpha1.StateStarting, Awaits: problem.Message}
	r.progressing = true
	r.progressReason = problem.Reason
}

// ownPods also finds the pods of an earlier Application of this name, and those of another type of workload.
func (p *pass) ownPods() workloads.OldPods {
	return workloads.OldPods{Namespace: p.app.Namespace, Selector: &metav1.LabelSelector{MatchLabels: podLabel(p.app)}}
}
