package sleepgroup

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// firstLead is how long before a run the group wakes, until it knows how long a wake takes.
	firstLead = 30 * time.Second
	// leadMargin is added to twice the time of the last wake.
	leadMargin = 10 * time.Second
	// lateRun is how long the group waits for a run that is due. Its CronJob may skip it.
	lateRun = 30 * time.Second
)

// runs is what a group's Jobs and CronJobs ask of it.
type runs struct {
	// neededBy names a Job that runs or is about to, or is "".
	neededBy string
	// inside lists the "Kind/name" of the CronJobs and Jobs that belong to the group.
	inside []string
	// recheck is the time until the group must wake for the next run, or may stop waiting for one.
	recheck time.Duration
}

// runsOf is a pure function. The group wakes ahead of a scheduled run, because a Job that finds its database behind a headless
// Service cannot be held, and might not be tried again.
func runsOf(group *v1alpha1.SleepGroup, plan *Plan, contents *Contents, now time.Time) (found runs) {
	for _, work := range contents.Workloads {
		if work.Kind == v1alpha1.WorkloadCronJob && selects(group, work) {
			found.inside = append(found.inside, work.Key())
		}
	}
	for i := range contents.Jobs {
		job := &contents.Jobs[i]
		key := kube.Key("Job", job.Name)
		cronJob, isScheduled := strings.CutPrefix(kube.ControllerKey(job), "CronJob/")
		belongs := isScheduled && slices.Contains(found.inside, kube.ControllerKey(job)) || !isScheduled && selectsObject(group, key, job)
		if !belongs || jobs.Ended(job) || job.DeletionTimestamp != nil || ptr.Deref(job.Spec.Suspend, false) {
			continue
		}
		name := "job/" + job.Name
		if isScheduled {
			name = power.CronJobPrefix + cronJob
		}
		found.inside = append(found.inside, key)
		found.neededBy = min(cmp.Or(found.neededBy, name), name)
	}
	slices.Sort(found.inside)

	// A CronJob that a suspension has stopped must go on after it, which it does in its turn during a wake.
	for _, member := range plan.Members {
		if member.Kind == v1alpha1.WorkloadCronJob && group.Spec.CronJobs != v1alpha1.CronJobsSuspend {
			found.neededBy = cmp.Or(found.neededBy, power.CronJobPrefix+member.Object.GetName())
		}
	}

	lead := firstLead
	if took := group.Status.WakeSeconds; took > 0 {
		lead = 2*time.Duration(took)*time.Second + leadMargin
	}
	for _, work := range plan.CronJobs {
		next := nextRun(work.Object.(*batchv1.CronJob), now)
		switch {
		case next.IsZero():
		case next.Sub(now) > lead:
			found.recheck = health.Soonest(found.recheck, next.Sub(now)-lead)
		default:
			found.neededBy = cmp.Or(found.neededBy, power.CronJobPrefix+work.Object.GetName())
			found.recheck = health.Soonest(found.recheck, next.Add(lateRun).Sub(now))
		}
	}
	return found
}

// nextRun returns when the next run that has not started is due, or the zero time. A CronJob with no time zone follows the clock
// of Kubernetes' controller manager, which is taken to be UTC. If it is not, the run itself still wakes the group.
func nextRun(cronJob *batchv1.CronJob, now time.Time) time.Time {
	schedule, err := cron.ParseStandard(cronJob.Spec.Schedule)
	zone, problem := power.LoadZone("", ptr.Deref(cronJob.Spec.TimeZone, ""))
	if err != nil || problem != nil {
		return time.Time{}
	}
	after := now.Add(-lateRun)
	if last := cmp.Or(cronJob.Status.LastScheduleTime, &cronJob.CreationTimestamp); last.After(after) {
		after = last.Time
	}
	return schedule.Next(after.In(zone))
}
