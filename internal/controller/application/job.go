package application

import (
	"cmp"
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// jobDigest returns the digest of spec, without the fields that can be changed on an existing Job.
func jobDigest(spec batchv1.JobSpec) (string, error) {
	spec.Suspend = nil
	spec.TTLSecondsAfterFinished = nil
	return children.Digest(&spec)
}

// applyJob creates the Job once, and records its result. It replaces the Job only if the spec was edited and
// jobUpdatePolicy is Rerun.
func (p *pass) applyJob(ctx context.Context, verdict power.Verdict) (found result, err error) {
	spec := &p.app.Spec
	status := &p.app.Status
	digest, err := jobDigest(*spec.Job)
	if err != nil {
		return found, err
	}
	job, err := children.Find[batchv1.Job](ctx, p.Children, p.app.Name)
	if err != nil {
		return found, err
	}
	status.LastRun = cmp.Or(status.LastRun, restore.Of(p.app).RunOf(p.app, p.app.Name))
	recorded := status.LastRun != nil && status.LastRun.EndTime != nil
	if job != nil {
		status.LastRun = jobs.RunOf(job)
	} else if status.LastRun != nil && status.LastRun.Result == v1alpha1.RunActive {
		status.LastRun.Result = v1alpha1.RunRemoved
	}
	// A Job that a user handed over has no digest, and is assumed to match the spec.
	edited := status.LastRun != nil && status.LastRun.SpecDigest != "" && status.LastRun.SpecDigest != digest
	rerun := edited && spec.JobUpdatePolicy == v1alpha1.JobUpdateRerun

	var oldPods *health.Problem
	switch {
	case job != nil && rerun:
		// Delete in the foreground, so that the old pods are gone before the new Job is created.
		p.Children.Keep(job)
		p.Report.Add(p.Children.Delete(ctx, job, metav1.DeletePropagationForeground))
		found.outcome.State = v1alpha1.StateStarting
		found.progressing = true
		found.progressReason = v1alpha1.ReasonJobRunning
		found.problem = health.Waiting(v1alpha1.ReasonJobRunning, "the earlier run is being removed")
		return found, nil
	case job != nil || status.LastRun == nil || rerun:
		if verdict.Depth == power.DepthRunning {
			oldPods, err = p.beforeRun(ctx, job)
			if err != nil {
				return found, err
			}
		}
		suspend := verdict.Depth != power.DepthRunning || oldPods != nil
		live := job
		job = buildJob(p.app, digest, suspend)
		if live != nil {
			// The TTL controller may delete the Job at any moment. With a resource version, the apply then conflicts
			// instead of creating it again.
			job.ResourceVersion = live.ResourceVersion
		}
		if err := p.applyWorkload(ctx, job, children.Policy{WriteOnce: true}); err != nil {
			return found, err
		}
		status.LastRun = jobs.RunOf(job)
		edited = edited && !rerun
		p.Report.Add(p.Children.Patch(ctx, job, func() {
			if status.LastRun.Result == v1alpha1.RunActive {
				job.Spec.Suspend = &suspend
				return
			}
			jobs.Seal(job)
			if recorded {
				// Set the TTL only once the result is in status, or the Job could be deleted before it was read.
				job.Spec.TTLSecondsAfterFinished = spec.Job.TTLSecondsAfterFinished
			}
		}))
		if status.LastRun.EndTime != nil && !recorded {
			// This pass stores the result, and the next one sets the TTL.
			p.RequeueAfter(time.Millisecond)
		}
	}
	status.JobRef = nil
	if job != nil {
		status.JobRef = p.ref()
	}
	if edited {
		p.Report.Add(health.Stalled(v1alpha1.ReasonJobEditIgnored,
			"spec.job was edited after its Job was made, and a Job runs once; "+
				"undo the edit, or set jobUpdatePolicy: Rerun to run it again"))
	}
	p.restoreState.AddRun(status.LastRun)
	status.PodSelector = podLabel(p.app).String()
	if oldPods != nil {
		found.awaitOldPods(oldPods)
		return found, nil
	}
	return found, p.assessJob(ctx, &found, verdict, status.LastRun)
}

// assessJob fills in found from the result of run.
func (p *pass) assessJob(ctx context.Context, found *result, verdict power.Verdict, run *v1alpha1.Run) error {
	found.outcome.Backend = power.BackendGone
	switch run.Result {
	case v1alpha1.RunSucceeded:
		found.outcome.ReadyReason = v1alpha1.ReasonJobComplete
		found.outcome.ReadyMessage = "its Job succeeded"
		found.outcome.State = v1alpha1.StateCompleted
		found.outcome.Why = found.outcome.ReadyMessage
		found.progressReason = found.outcome.ReadyReason
	case v1alpha1.RunFailed:
		found.outcome.State = v1alpha1.StateFailed
		found.problem = health.Stalled(v1alpha1.ReasonJobFailed, "its Job failed: %s; see why with: dormouse logs -n %s %s",
			run.Message, p.app.Namespace, p.app.Name)
	case v1alpha1.RunRemoved:
		found.outcome.State = v1alpha1.StateFailed
		found.problem = health.Stalled(v1alpha1.ReasonJobRemoved,
			"its Job was deleted before it ended, and is not run twice; delete and apply this Application to run it again")
	case v1alpha1.RunActive:
		running, err := pods.Of(ctx, p.Client, p.app.Namespace, kube.Key("Job", run.JobName))
		if err != nil {
			return err
		}
		if len(running) > 0 {
			found.outcome.Backend = power.BackendStarted
		}
		if verdict.Depth != power.DepthRunning {
			found.progressReason = verdict.Reason
			return nil
		}
		diagnosis := pods.Diagnose(running, p.Now, power.HoldTimeout(p.Object))
		found.problem = cmp.Or(diagnosis.Problem, health.Waiting(v1alpha1.ReasonJobRunning, "its Job is running"))
		p.RequeueAfter(diagnosis.Recheck)
		found.outcome.State = v1alpha1.StateRunning
		found.outcome.Why = found.problem.Message
		if found.problem.Stalled {
			found.outcome.State = v1alpha1.StateFailed
		}
		found.progressing = true
		found.progressReason = v1alpha1.ReasonJobRunning
	}
	return nil
}
