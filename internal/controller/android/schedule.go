package android

import (
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

// followSchedule keeps the device's CronJob, and the record of its latest run.
func (p *taskPass) followSchedule(ctx context.Context, m *member) error {
	cronJob, err := children.Find[batchv1.CronJob](ctx, p.Children, cronJobName(p.task, m.status.Name))
	switch {
	case err != nil:
		p.Children.Keep(&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: cronJobName(p.task, m.status.Name)}})
		return err
	case m.device == nil:
		cronJob = nil
	case m.blocker == nil:
		template, err := stampedTemplate(p.task, m.device, p.Image)
		if err != nil {
			return err
		}
		desired := buildCronJob(p.task, m.device, template)
		err = p.Children.Apply(ctx, desired, children.Policy{})
		p.Report.Add(err)
		if err == nil {
			cronJob = desired
		}
	}
	if cronJob == nil {
		m.status.CronJobName, m.jobs = "", nil
		return m.blocker
	}
	// An edit that is refused must not keep the CronJob that still runs from being suspended.
	p.Report.Add(p.Children.Patch(ctx, cronJob, func() { cronJob.Spec.Suspend = new(p.task.Spec.Suspend) }))
	m.status.CronJobName = cronJob.Name
	m.jobs = slices.DeleteFunc(m.jobs, func(job *batchv1.Job) bool { return !metav1.IsControlledBy(job, cronJob) })
	p.task.Status.LastScheduleTime = later(p.task.Status.LastScheduleTime, cronJob.Status.LastScheduleTime)

	active := m.status.ActiveJob
	if active != "" && m.status.Waiting == "" && !slices.ContainsFunc(m.jobs, func(job *batchv1.Job) bool { return job.Name == active }) {
		m.status.LastRun = p.ended(active, v1alpha1.RunRemoved, "its Job was deleted before it ended")
	}
	for _, job := range m.jobs {
		if stale(job, &cronJob.Spec.JobTemplate) {
			p.Report.Add(p.renew(ctx, job, &cronJob.Spec.JobTemplate))
		}
		run := jobs.RunOf(job)
		if run.EndTime == nil {
			continue
		}
		if last := m.status.LastRun; last == nil || !run.EndTime.Before(last.EndTime) {
			m.status.LastRun = run
		}
		limit := map[v1alpha1.RunResult]*int32{
			v1alpha1.RunSucceeded: p.task.Spec.SuccessfulJobsHistoryLimit,
			v1alpha1.RunFailed:    p.task.Spec.FailedJobsHistoryLimit,
		}[run.Result]
		if ptr.Deref(limit, defaultHistoryLimit) == 0 &&
			m.recorded != nil &&
			!m.recorded.EndTime.Before(run.EndTime) &&
			m.status.ActiveJob != job.Name {
			p.Report.Add(p.removeJob(ctx, job))
		} else {
			p.Report.Add(client.IgnoreNotFound(p.Children.Patch(ctx, job, func() { jobs.Seal(job) })))
		}
	}
	return m.blocker
}

// renew makes a Job that has yet to start anew, so that an edit reaches it.
func (p *taskPass) renew(ctx context.Context, job *batchv1.Job, template *batchv1.JobTemplateSpec) error {
	if err := p.removeJob(ctx, job); err != nil {
		return err
	}
	template = template.DeepCopy()
	template.Namespace = job.Namespace
	template.Name = job.Name
	template.OwnerReferences = job.OwnerReferences
	*job = batchv1.Job{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	return p.Client.Create(ctx, job, children.FieldOwner)
}

// removeJob deletes a Job that is the task's or its CronJob's, provided that it is still as it was read.
func (p *taskPass) removeJob(ctx context.Context, job *batchv1.Job) error {
	unchanged := client.Preconditions{UID: &job.UID, ResourceVersion: &job.ResourceVersion}
	err := p.Client.Delete(ctx, job, unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

// later takes nil for never.
func later(a, b *metav1.Time) *metav1.Time {
	if a == nil || b != nil && a.Before(b) {
		return b
	}
	return a
}
