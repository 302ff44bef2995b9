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

// reconcileOnce reconciles one device of a task without a schedule. It creates the Job once, and keeps its result in
// status even after the Job is deleted.
func (p *taskPass) reconcileOnce(ctx context.Context, d *taskDevice) error {
	name := JobName(p.task, d.status.Name)
	d.jobs = slices.DeleteFunc(d.jobs, func(job *batchv1.Job) bool { return job.Name != name || !p.Children.Owns(job) })
	d.status.CronJobName = ""
	if d.recorded != nil && d.recorded.JobName != name {
		d.status.LastRun = nil
		d.recorded = nil
	}
	if len(d.jobs) == 0 {
		if d.status.LastRun == nil && d.status.ActiveJob == name && d.status.Waiting == "" {
			d.status.LastRun = p.ended(name, v1alpha1.RunRemoved, "its Job was deleted before it ended")
		}
		if d.status.LastRun != nil {
			return nil
		}
		return p.createOnce(ctx, d, name)
	}

	job := d.jobs[0]
	p.Children.Keep(job)
	controller := metav1.GetControllerOfNoCopy(job)
	ofEarlierTask := controller != nil && controller.UID != p.task.UID
	// Once the device is gone, nothing keeps other pods away from the data that this Job writes.
	unguarded := d.device == nil && turnOf(job).need.exclusive() && !jobs.Ended(job)
	switch {
	case ofEarlierTask, unguarded:
		d.jobs = nil
		if d.device == nil && turnOf(job).started {
			d.status.LastRun = p.ended(name, v1alpha1.RunRemoved, "its device was deleted before it ended")
		}
		return p.removeJob(ctx, job)
	case jobs.Ended(job):
		d.status.LastRun = jobs.RunOf(job)
	case d.blocker == nil && d.recorded == nil:
		template, err := templateWithDigest(p.task, d.device, p.Image)
		if err != nil {
			return err
		}
		if stale(job, template) {
			return p.recreateJob(ctx, job, template)
		}
	}
	if err := p.Children.Adopt(ctx, job, children.Policy{}); err != nil {
		return err
	}
	return p.Children.Patch(ctx, job, func() {
		jobs.Seal(job)
		if d.recorded != nil {
			// Set the TTL only once the result is in status, or the Job could be deleted before it was read.
			job.Spec.TTLSecondsAfterFinished = p.task.Spec.TTLSecondsAfterFinished
		}
	})
}

func (p *taskPass) createOnce(ctx context.Context, d *taskDevice, name string) error {
	if d.blocker != nil {
		return d.blocker
	}
	template, err := templateWithDigest(p.task, d.device, p.Image)
	if err != nil {
		return err
	}
	job := &batchv1.Job{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	job.Name = name
	if err := p.Children.Apply(ctx, job, children.Policy{WriteOnce: true}); err != nil {
		return err
	}
	d.jobs = []*batchv1.Job{job}
	return nil
}

// ended returns the record of a run that ended without a result from its Job.
func (p *taskPass) ended(job string, result v1alpha1.RunResult, message string) *v1alpha1.Run {
	now := metav1.NewTime(p.Now).Rfc3339Copy()
	return &v1alpha1.Run{JobName: job, Result: result, Message: message, StartTime: now, EndTime: &now}
}
