// Package jobs reads Jobs and schedules, for every kind that makes them.
package jobs

import (
	"cmp"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// DigestAnnotation records the digest of the spec that a Job was created from.
const DigestAnnotation = "dormouse.dev/spec-digest"

// RunOf summarizes job for an owner's status.
func RunOf(job *batchv1.Job) *v1alpha1.Run {
	run := &v1alpha1.Run{
		JobName:    job.Name,
		SpecDigest: job.Annotations[DigestAnnotation],
		StartTime:  job.CreationTimestamp,
		Result:     v1alpha1.RunActive,
	}
	for _, condition := range job.Status.Conditions {
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == batchv1.JobComplete:
			run.Result = v1alpha1.RunSucceeded
			run.EndTime = &condition.LastTransitionTime
		case condition.Type == batchv1.JobFailed:
			run.Result = v1alpha1.RunFailed
			run.EndTime = &condition.LastTransitionTime
			run.Message = condition.Message
		}
	}
	if run.EndTime == nil {
		readSeal(job, run)
	}
	return run
}

// Ended reports whether job has succeeded or failed.
func Ended(job *batchv1.Job) bool { return RunOf(job).EndTime != nil }

// CheckSchedule returns a problem that names field if schedule is not valid for a CronJob.
func CheckSchedule(field, schedule string) *health.Problem {
	if _, err := cron.ParseStandard(schedule); err != nil {
		return health.Stalled(v1alpha1.ReasonInvalidSchedule,
			"%s: %q is not a cron line: %v; write minute, hour, day, month and weekday, such as \"0 2 * * *\"",
			field, schedule, err)
	}
	return nil
}

// NeverHadPod reports whether job has been started, and has yet to make its first pod.
func NeverHadPod(job *batchv1.Job) bool {
	status := job.Status
	uncounted := cmp.Or(status.UncountedTerminatedPods, &batchv1.UncountedTerminatedPods{})
	return status.StartTime != nil &&
		status.Active+status.Succeeded+status.Failed+ptr.Deref(status.Terminating, 0) == 0 &&
		len(uncounted.Succeeded)+len(uncounted.Failed) == 0
}
