package android

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

// followOnce keeps one Job for the device until that has run, and the record of it for good.
func (p *taskPass) followOnce(ctx context.Context, m *member) error {
	name := JobName(p.task, m.status.Name)
	m.jobs = slices.DeleteFunc(m.jobs, func(job *batchv1.Job) bool { return job.Name != name || !p.Children.Owns(job) })
	m.status.CronJobName = ""
	if m.recorded != nil && m.recorded.JobName != name {
		m.status.LastRun, m.recorded = nil, nil
	}
	if len(m.jobs) == 0 {
		if m.status.LastRun == nil && m.status.ActiveJob == name && m.status.Waiting == "" {
			m.status.LastRun = p.ended(name, v1alpha1.RunRemoved, "its Job was deleted before it ended")
		}
		if m.status.LastRun != nil {
			return nil
		}
		return p.createOnce(ctx, m, name)
	}

	job := m.jobs[0]
	p.Children.Keep(job)
	switch earlier := metav1.GetControllerOfNoCopy(job); {
	// One of an earlier task of this name is not this task's run, and without its device nothing guards the data.
	case earlier != nil && earlier.UID != p.task.UID, m.device == nil && turnOf(job).need.exclusive() && !jobs.Ended(job):
		m.jobs = nil
		if m.device == nil && turnOf(job).started {
			m.status.LastRun = p.ended(name, v1alpha1.RunRemoved, "its device was deleted before it ended")
		}
		return p.removeJob(ctx, job)
	case jobs.Ended(job):
		m.status.LastRun = jobs.RunOf(job)
	case m.blocker == nil && m.recorded == nil:
		template, err := stampedTemplate(p.task, m.device, p.Image)
		if err != nil {
			return err
		}
		if stale(job, template) {
			return p.renew(ctx, job, template)
		}
	}
	return p.Children.Patch(ctx, job, func() {
		jobs.Seal(job)
		// This takes back a Job that has lost its owner reference.
		p.Children.Mark(job, children.Policy{})
		if m.recorded != nil {
			// Set any sooner, it could remove the Job before its result had been seen.
			job.Spec.TTLSecondsAfterFinished = p.task.Spec.TTLSecondsAfterFinished
		}
	})
}

func (p *taskPass) createOnce(ctx context.Context, m *member, name string) error {
	if m.blocker != nil {
		return m.blocker
	}
	template, err := stampedTemplate(p.task, m.device, p.Image)
	if err != nil {
		return err
	}
	job := &batchv1.Job{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	job.Name = name
	if err := p.Children.Apply(ctx, job, children.Policy{WriteOnce: true}); err != nil {
		return err
	}
	m.jobs = []*batchv1.Job{job}
	return nil
}

// ended returns the record of a run that has no result of its own.
func (p *taskPass) ended(job string, result v1alpha1.RunResult, message string) *v1alpha1.Run {
	now := metav1.NewTime(p.Now).Rfc3339Copy()
	return &v1alpha1.Run{JobName: job, Result: result, Message: message, StartTime: now, EndTime: &now}
}
