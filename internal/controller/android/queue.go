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
	// annotationBlocked says since when a Job has been kept out of the queue by its device.
	annotationBlocked = "dormouse.dev/blocked"
)

func (t turn) inQueue() bool { return t.started || !t.queued.IsZero() }

// next returns the member's run that is under way or, if none is, its oldest that is yet to be. It may be nil.
func (m *member) next() *batchv1.Job {
	open := slices.DeleteFunc(slices.Clone(m.jobs), func(job *batchv1.Job) bool {
		return jobs.Ended(job) || job.DeletionTimestamp != nil && !turnOf(job).started
	})
	if len(open) == 0 {
		return nil
	}
	return open[max(0, slices.IndexFunc(open, func(job *batchv1.Job) bool { return turnOf(job).inQueue() }))]
}

// queue sends runs to their devices, one for each device at a time, and says of each that waits why.
func (p *taskPass) queue(ctx context.Context, members []*member) {
	free := int(cmp.Or(p.task.Spec.Parallelism, v1alpha1.MaxTaskInstances))
	var waiting []*member
	for _, m := range members {
		m.status.ActiveJob = ""
		m.status.Waiting = ""
		job := m.next()
		if job == nil {
			continue
		}
		t := turnOf(job)
		if m.recorded != nil && m.recorded.JobName == job.Name {
			// It has waited too long, and that is on record.
			p.Report.Add(p.removeJob(ctx, job))
			continue
		}
		m.status.ActiveJob = job.Name
		if t.inQueue() {
			free--
		}
		if t.started {
			p.watchStart(ctx, m, t)
		} else {
			waiting = append(waiting, m)
		}
	}
	// The oldest go first, or a frequent schedule would never reach the last devices.
	slices.SortStableFunc(waiting, func(a, b *member) int { return a.next().CreationTimestamp.Compare(b.next().CreationTimestamp.Time) })
	for _, m := range waiting {
		if p.advance(ctx, m, turnOf(m.next()), free > 0) {
			free--
		}
	}
	for _, m := range members {
		if m.device != nil && p.task.Spec.Schedule != "" && m.status.ActiveJob == "" {
			p.Report.Add(p.checkSources(ctx, m.status.Name))
		}
	}
}

// advance deals with a run that has not started, and reports whether it has queued it.
func (p *taskPass) advance(ctx context.Context, m *member, t turn, room bool) (queued bool) {
	blocker := m.blocker
	if blocker == nil {
		blocker = p.checkSources(ctx, m.status.Name)
	}
	switch paused := p.task.Spec.Suspend && p.task.Spec.Schedule == ""; {
	// These wait for a person, however long that takes.
	case blocker != nil:
		p.Report.Add(blocker)
		m.status.Waiting = blocker.Error()
		p.stamp(ctx, t.job, "")
	case paused:
		m.status.Waiting = "the task is suspended"
		p.stamp(ctx, t.job, "")
	case t.inQueue():
		p.waitAtDevice(m, t.job, t.queued)
	case !room:
		m.status.Waiting = fmt.Sprintf("its parallelism is %d", p.task.Spec.Parallelism)
	default:
		// With a limit, a device that cannot take the run must not use up a place that another could have.
		if blocked := obstacle(m.device, t.need, p.Now); blocked != "" && p.task.Spec.Parallelism > 0 {
			m.status.Waiting = blocked
			since, err := time.Parse(time.RFC3339Nano, t.job.Annotations[annotationBlocked])
			if err != nil {
				since = p.Now
				p.stamp(ctx, t.job, annotationBlocked)
			}
			p.expire(m, t.job, since, blocked)
			return false
		}
		p.stamp(ctx, t.job, annotationQueued)
		p.waitAtDevice(m, t.job, p.Now)
		return true
	}
	return false
}

// stamp marks job as queued or blocked from now on or, with "", as neither.
func (p *taskPass) stamp(ctx context.Context, job *batchv1.Job, annotation string) {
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

// watchStart keeps the clock running on a run that has its device but no tool yet, or it could hold that device for ever.
func (p *taskPass) watchStart(ctx context.Context, m *member, t turn) {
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
		p.expire(m, job, job.Status.StartTime.Time, why)
	}
}

func (p *taskPass) waitAtDevice(m *member, job *batchv1.Job, since time.Time) {
	m.status.Waiting = "waiting for the device"
	for _, run := range m.device.Status.Runs {
		if run.JobName == job.Name {
			m.status.Waiting = cmp.Or(run.Waiting, m.status.Waiting)
		}
	}
	p.expire(m, job, since, m.status.Waiting)
}

// expire fails a run that has waited too long. The Job is removed once that is on record.
func (p *taskPass) expire(m *member, job *batchv1.Job, since time.Time, why string) {
	timeout := p.task.Spec.WaitTimeout.Or(defaultWaitTimeout)
	if left := since.Add(timeout).Sub(p.Now); left > 0 {
		p.RequeueAfter(left)
		return
	}
	m.status.LastRun = p.ended(job.Name, v1alpha1.RunFailed, health.Clip(fmt.Sprintf("it did not start within %s: %s", timeout, why)))
	m.status.ActiveJob = ""
	m.status.Waiting = ""
}
