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

// reconcileSchedule reconciles one device of a task with a schedule. It applies the CronJob, and records its latest
// run.
func (p *taskPass) reconcileSchedule(ctx context.Context, d *taskDevice) error {
	cronJob, err := children.Find[batchv1.CronJob](ctx, p.Children, cronJobName(p.task, d.status.Name))
	switch {
	case err != nil:
		p.Children.Keep(&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: cronJobName(p.task, d.status.Name)}})
		return err
	case d.device == nil:
		cronJob = nil
	case d.blocker == nil:
		template, err := templateWithDigest(p.task, d.device, p.Image)
		if err != nil {
			return err
		}
		desired := buildCronJob(p.task, d.device, template)
		err = p.Children.Apply(ctx, desired, children.Policy{})
		p.Report.Add(err)
		if err == nil {
			cronJob = desired
		}
	}
	if cronJob == nil {
		d.status.CronJobName = ""
		d.jobs = nil
		return d.blocker
	}
	// Even if the API server has rejected the new spec, the existing CronJob must follow a suspend or a resume.
	p.Report.Add(p.Children.Patch(ctx, cronJob, func() { cronJob.Spec.Suspend = new(p.task.Spec.Suspend) }))
	d.status.CronJobName = cronJob.Name
	d.jobs = slices.DeleteFunc(d.jobs, func(job *batchv1.Job) bool { return !metav1.IsControlledBy(job, cronJob) })
	p.task.Status.LastScheduleTime = later(p.task.Status.LastScheduleTime, cronJob.Status.LastScheduleTime)

	active := d.status.ActiveJob
	if active != "" && d.status.Waiting == "" && !slices.ContainsFunc(d.jobs, func(job *batchv1.Job) bool { return job.Name == active }) {
		d.status.LastRun = p.ended(active, v1alpha1.RunRemoved, "its Job was deleted before it ended")
	}
	for _, job := range d.jobs {
		if stale(job, &cronJob.Spec.JobTemplate) {
			p.Report.Add(p.recreateJob(ctx, job, &cronJob.Spec.JobTemplate))
		}
		run := jobs.RunOf(job)
		if run.EndTime == nil {
			continue
		}
		if last := d.status.LastRun; last == nil || !run.EndTime.Before(last.EndTime) {
			d.status.LastRun = run
		}
		limit := p.task.Spec.FailedJobsHistoryLimit
		if run.Result == v1alpha1.RunSucceeded {
			limit = p.task.Spec.SuccessfulJobsHistoryLimit
		}
		if ptr.Deref(limit, defaultHistoryLimit) == 0 &&
			d.recorded != nil &&
			!d.recorded.EndTime.Before(run.EndTime) &&
			d.status.ActiveJob != job.Name {
			p.Report.Add(p.removeJob(ctx, job))
		} else {
			p.Report.Add(client.IgnoreNotFound(p.Children.Patch(ctx, job, func() { jobs.Seal(job) })))
		}
	}
	return d.blocker
}

// recreateJob deletes a Job that has not started and creates it again from template, so that an edit of the task applies to
// it.
func (p *taskPass) recreateJob(ctx context.Context, job *batchv1.Job, template *batchv1.JobTemplateSpec) error {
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

// removeJob deletes a Job of the task or of its CronJob, provided that the Job has not changed since it was read.
func (p *taskPass) removeJob(ctx context.Context, job *batchv1.Job) error {
	unchanged := client.Preconditions{UID: &job.UID, ResourceVersion: &job.ResourceVersion}
	err := p.Client.Delete(ctx, job, unchanged, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

// later returns the later of two times, where nil means never.
func later(a, b *metav1.Time) *metav1.Time {
	if a == nil || b != nil && a.Before(b) {
		return b
	}
	return a
}
