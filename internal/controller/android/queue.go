package android

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	defaultWaitTimeout = time.Hour
	// podTimeout is how long a Job that has started may be without a pod before that is reported.
	podTimeout = 10 * time.Second
	// annotationBlocked records since when an obstacle at its device has kept a Job out of the queue.
	annotationBlocked = "dormouse.dev/blocked"
)

func (t turn) inQueue() bool { return t.started || !t.queued.IsZero() }

// next returns the Job that is queued or running or, if there is none, the oldest unfinished one. It may return nil.
func (d *taskDevice) next() *batchv1.Job {
	open := slices.DeleteFunc(slices.Clone(d.jobs), func(job *batchv1.Job) bool {
		return jobs.Ended(job) || job.DeletionTimestamp != nil && !turnOf(job).started
	})
	if len(open) == 0 {
		return nil
	}
	return open[max(0, slices.IndexFunc(open, func(job *batchv1.Job) bool { return turnOf(job).inQueue() }))]
}

// queue adds runs to their devices' queues, at most one for each device, and records why each of the others waits.
func (p *taskPass) queue(ctx context.Context, devices []*taskDevice) {
	free := int(cmp.Or(p.task.Spec.Parallelism, v1alpha1.MaxTaskInstances))
	var waiting []*taskDevice
	for _, d := range devices {
		d.status.ActiveJob = ""
		d.status.Waiting = ""
		job := d.next()
		if job == nil {
			continue
		}
		t := turnOf(job)
		if d.recorded != nil && d.recorded.JobName == job.Name {
			// The run has timed out, and the stored status already says so.
			p.Report.Add(p.removeJob(ctx, job))
			continue
		}
		d.status.ActiveJob = job.Name
		if t.inQueue() {
			free--
		}
		if t.started {
			p.checkStart(ctx, d, t)
		} else {
			waiting = append(waiting, d)
		}
	}
	// The oldest go first, or a frequent schedule would never reach the last devices.
	slices.SortStableFunc(waiting, func(a, b *taskDevice) int {
		return a.next().CreationTimestamp.Compare(b.next().CreationTimestamp.Time)
	})
	for _, d := range waiting {
		if p.advance(ctx, d, turnOf(d.next()), free > 0) {
			free--
		}
	}
	for _, d := range devices {
		if d.device != nil && p.task.Spec.Schedule != "" && d.status.ActiveJob == "" {
			p.Report.Add(p.checkSources(ctx, d.status.Name))
		}
	}
}

// advance handles a run that has not started, and reports whether it has queued it. room is true if spec.parallelism
// allows another run.
func (p *taskPass) advance(ctx context.Context, d *taskDevice, t turn, room bool) (queued bool) {
	blocker := d.blocker
	if blocker == nil {
		blocker = p.checkSources(ctx, d.status.Name)
	}
	paused := p.task.Spec.Suspend && p.task.Spec.Schedule == ""
	switch {
	// The first two cases wait for a person, so they have no timeout.
	case blocker != nil:
		p.Report.Add(blocker)
		d.status.Waiting = blocker.Error()
		p.setQueueState(ctx, t.job, "")
	case paused:
		d.status.Waiting = "the task is suspended"
		p.setQueueState(ctx, t.job, "")
	case t.inQueue():
		p.waitAtDevice(d, t.job, t.queued)
	case !room:
		d.status.Waiting = fmt.Sprintf("its parallelism is %d", p.task.Spec.Parallelism)
	default:
		// If parallelism is limited, a device that cannot take the run must not use up a slot that another device could
		// have.
		if blocked := obstacle(d.device, t.need, p.Now); blocked != "" && p.task.Spec.Parallelism > 0 {
			d.status.Waiting = blocked
			since, err := time.Parse(time.RFC3339Nano, t.job.Annotations[annotationBlocked])
			if err != nil {
				since = p.Now
				p.setQueueState(ctx, t.job, annotationBlocked)
			}
			p.expire(d, t.job, since, blocked)
			return false
		}
		p.setQueueState(ctx, t.job, annotationQueued)
		p.waitAtDevice(d, t.job, p.Now)
		return true
	}
	return false
}

// setQueueState sets annotationQueued or annotationBlocked on job to the current time, and removes the other. If annotation is
// "", it removes both.
func (p *taskPass) setQueueState(ctx context.Context, job *batchv1.Job, annotation string) {
	p.Report.Add(p.Children.Patch(ctx, job, func() {
		delete(job.Annotations, annotationQueued)
		delete(job.Annotations, annotationBlocked)
		if annotation != "" {
			metav1.SetMetaDataAnnotation(&job.ObjectMeta, annotation, p.Now.UTC().Format(time.RFC3339Nano))
		}
	}))
}

// toolStartTimeout is how long a tool's pod may take to become ready before that is reported.
const toolStartTimeout = 5 * time.Minute

// checkStart applies the wait timeout to a run that has started but whose pod has not. Such a run could otherwise block
// its device forever.
func (p *taskPass) checkStart(ctx context.Context, d *taskDevice, t turn) {
	job := t.job
	running, err := pods.Of(ctx, p.Client, job.Namespace, kube.Key("Job", job.Name))
	if err != nil {
		p.Report.Add(err)
		return
	}
	problem := pods.Diagnose(running, p.Now, toolStartTimeout).Problem
	if len(running) == 0 && jobs.NeverHadPod(job) {
		if wait := job.Status.StartTime.Add(podTimeout).Sub(p.Now); wait > 0 {
			p.RequeueAfter(wait)
		} else {
			problem = health.Stalled(v1alpha1.ReasonPodsRefused, "the Job %s gets no pod; see why with: kubectl describe job -n %s %[1]s",
				job.Name, job.Namespace)
		}
	}
	why := "its pod has not started; see why with: kubectl describe pod -n " + job.Namespace + " -l " +
		batchv1.JobNameLabel + "=" + job.Name
	if problem != nil {
		p.Report.Add(problem)
		why = problem.Message
	}
	pending := len(running) > 0 && running[0].Status.Phase == corev1.PodPending
	if (pending || len(running) == 0 && problem != nil) && job.Status.StartTime != nil && job.Status.Failed == 0 {
		p.expire(d, job, job.Status.StartTime.Time, why)
	}
}

func (p *taskPass) waitAtDevice(d *taskDevice, job *batchv1.Job, since time.Time) {
	d.status.Waiting = "waiting for the device"
	for _, run := range d.device.Status.Runs {
		if run.JobName == job.Name {
			d.status.Waiting = cmp.Or(run.Waiting, d.status.Waiting)
		}
	}
	p.expire(d, job, since, d.status.Waiting)
}

// expire fails a run that has waited for longer than spec.waitTimeout. A later pass deletes the Job, once the failure
// is in the stored status.
func (p *taskPass) expire(d *taskDevice, job *batchv1.Job, since time.Time, why string) {
	timeout := p.task.Spec.WaitTimeout.Or(defaultWaitTimeout)
	if left := since.Add(timeout).Sub(p.Now); left > 0 {
		p.RequeueAfter(left)
		return
	}
	d.status.LastRun = p.ended(job.Name, v1alpha1.RunFailed, health.Clip(fmt.Sprintf("it did not start within %s: %s", timeout, why)))
	d.status.ActiveJob = ""
	d.status.Waiting = ""
}
