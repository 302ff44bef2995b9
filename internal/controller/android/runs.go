package android

import (
	"cmp"
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// networkSettle lets the nodes' rules catch up with a pod that has just become ready, as a tool may connect only once.
const networkSettle = 2 * time.Second

// maxOverrides leaves people room in status.woken. Any one hold does the job of all.
const maxOverrides = 32

// observeRuns finds the Jobs that are queued for the device, and whose turn it is.
func (p *devicePass) observeRuns(ctx context.Context) error {
	var list batchv1.JobList
	options := []client.ListOption{client.InNamespace(p.device.Namespace), client.MatchingFields{v1alpha1.LabelTaskDevice: p.device.Name}}
	err := p.Client.List(ctx, &list, append(options, kube.Unsynced)...)
	if err == nil && len(list.Items) > 0 {
		// A run that was started a moment ago must be seen as such, or another could be given its turn.
		err = p.Client.List(ctx, &list, options...)
	}
	if err != nil {
		return health.Unobserved("its tasks' Jobs", err)
	}
	for i := range list.Items {
		job := &list.Items[i]
		if t := turnOf(job); !jobs.Ended(job) && (t.started || !t.queued.IsZero() && job.DeletionTimestamp == nil) {
			p.turns = append(p.turns, t)
		}
	}
	takeTurns(p.turns, func(t turn) string {
		if t.need.exclusive() && (t.job.Labels[labelLayer] != layerOf(p.device) || t.job.Labels[labelBase] != baseOf(p.device)) {
			return "the device's index or claims have changed since this Job was made; delete it"
		}
		return obstacle(p.device, t.need, p.Now)
	})
	return nil
}

// holdForRuns makes the tasks' holds those of the runs whose turn it is. It returns a task that needs the device awake, if any does.
func (p *devicePass) holdForRuns() (neededBy string) {
	status := &p.device.Status
	status.Woken, status.Suspended = withoutTasks(status.Woken), withoutTasks(status.Suspended)
	for _, t := range p.turns {
		hold := v1alpha1.Override{Actor: taskActor + t.task, Reason: "for Job " + t.job.Name}
		deadline := t.job.Spec.ActiveDeadlineSeconds
		start := t.job.Status.StartTime
		if t.started && deadline != nil && start != nil {
			hold.Until = power.Until(start.Time, time.Duration(*deadline)*time.Second+time.Minute)
		}
		switch {
		case t.waiting != "":
		case t.need == needWake && len(status.Woken) < maxOverrides:
			status.Woken = power.WithOverride(status.Woken, hold)
		case t.need.exclusive():
			status.Suspended = power.WithOverride(status.Suspended, hold)
		default:
			neededBy = cmp.Or(neededBy, hold.Actor)
		}
	}
	return neededBy
}

// startRuns lets each run whose turn it is begin, unless the device has something yet to do.
func (p *devicePass) startRuns(ctx context.Context, wanted occupant, pending *health.Problem) {
	status := &p.device.Status
	status.Runs = nil
	for _, t := range p.turns {
		if !t.started && t.waiting == "" {
			t.waiting = p.notReady(wanted, pending)
		}
		if !t.started && t.waiting == "" {
			p.Report.Add(p.Children.Patch(ctx, t.job, func() { t.job.Spec.Suspend = new(false) }))
		}
		status.Runs = append(status.Runs, v1alpha1.DeviceRun{Task: t.task, JobName: t.job.Name, Waiting: health.Clip(t.waiting)})
	}
}

func (p *devicePass) notReady(wanted occupant, pending *health.Problem) string {
	const booting = "Android is booting"
	switch problem := cmp.Or(p.unfit, p.Report.Worst(), pending); {
	case problem != nil:
		return problem.Message
	case !wanted.is(p.pod) || p.Report.Conflicted():
		return booting
	case wanted.role == roleReservation:
		return ""
	}
	at := slices.IndexFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	// The node's clock may be ahead of ours, and must not make that wait long.
	if wait := p.pod.Status.Conditions[at].LastTransitionTime.Add(networkSettle).Sub(p.Now); wait > 0 && wait <= 2*networkSettle {
		p.RequeueAfter(wait)
		return booting
	}
	return ""
}
