package application

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// applyCronJob applies the CronJob, suspended unless the verdict is to run, and describes its latest run.
func (p *pass) applyCronJob(ctx context.Context, verdict power.Verdict) (found result, err error) {
	cronJob := buildCronJob(p.app, verdict.Depth != power.DepthRunning)
	oldPods, err := p.beforeSchedule(ctx, cronJob)
	if err != nil {
		return found, err
	}
	if oldPods != nil {
		cronJob.Spec.Suspend = new(true)
	}
	if err := p.applyWorkload(ctx, cronJob, children.Policy{GiveBack: true}); err != nil {
		// The API server has rejected the new spec. The existing CronJob must still follow a suspend or a resume.
		if live, _ := children.Find[batchv1.CronJob](ctx, p.Children, p.app.Name); live != nil {
			p.Report.Add(p.Children.Patch(ctx, live, func() { live.Spec.Suspend = new(verdict.Depth != power.DepthRunning) }))
		}
		return found, err
	}
	status := &p.app.Status
	status.CronJobRef = p.ref()
	status.PodSelector = podLabel(p.app).String()
	if err := p.recordLatestRun(ctx, cronJob); err != nil {
		return found, err
	}

	if oldPods != nil {
		found.awaitOldPods(oldPods)
		return found, nil
	}

	found.outcome = power.Outcome{State: v1alpha1.StateScheduled, Backend: power.BackendGone, Why: "runs at " + cronJob.Spec.Schedule}
	found.progressReason = v1alpha1.ReasonScheduled
	if run := status.LastRun; run != nil {
		switch run.Result {
		case v1alpha1.RunActive:
			running, err := pods.Of(ctx, p.Client, p.app.Namespace, kube.Key("Job", run.JobName))
			if err != nil {
				return found, err
			}
			diagnosis := pods.Diagnose(running, p.Now, power.HoldTimeout(p.Object))
			found.problem = diagnosis.Problem
			p.RequeueAfter(diagnosis.Recheck)
			found.outcome.State = v1alpha1.StateRunning
			found.outcome.Backend = power.BackendStarted
			found.outcome.Why += "; " + run.JobName + " is running"
		case v1alpha1.RunSucceeded:
			found.outcome.Why += "; the last run succeeded"
		case v1alpha1.RunFailed:
			found.outcome.Why += "; the last run failed: " + run.Message
		case v1alpha1.RunRemoved:
			found.outcome.Why += "; the last run was removed before its result was seen"
		}
	}
	if verdict.Depth == power.DepthRunning {
		found.outcome.ReadyReason = v1alpha1.ReasonScheduled
		found.outcome.ReadyMessage = found.outcome.Why
	}
	return found, nil
}

// recordLatestRun seals the finished Jobs, and sets status.lastRun. That keeps the last result even after the history
// limit has deleted its Job.
func (p *pass) recordLatestRun(ctx context.Context, cronJob *batchv1.CronJob) error {
	var runs batchv1.JobList
	if err := p.Client.Controlled(ctx, cronJob, &runs); err != nil {
		return err
	}
	for i := range runs.Items {
		if jobs.Unsealed(&runs.Items[i]) {
			job := runs.Items[i].DeepCopy()
			p.Report.Add(client.IgnoreNotFound(p.Children.Patch(ctx, job, func() { jobs.Seal(job) })))
		}
	}
	known := p.app.Status.LastRun
	if len(runs.Items) > 0 {
		latest := slices.MaxFunc(runs.Items, func(a, b batchv1.Job) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		run := jobs.RunOf(&latest)
		if known == nil || !run.StartTime.Before(&known.StartTime) {
			isNew := known == nil || known.JobName != run.JobName || known.Result != run.Result
			if isNew && run.Result == v1alpha1.RunFailed {
				p.Event(corev1.EventTypeWarning, v1alpha1.ReasonJobFailed, run.JobName+" failed: "+run.Message)
			}
			p.app.Status.LastRun = run.DeepCopy()
			return nil
		}
	}
	if known != nil && known.Result == v1alpha1.RunActive {
		known.Result = v1alpha1.RunRemoved
		if succeeded := cronJob.Status.LastSuccessfulTime; succeeded != nil && !succeeded.Before(&known.StartTime) {
			known.Result = v1alpha1.RunSucceeded
			known.EndTime = succeeded
		}
	}
	return nil
}
