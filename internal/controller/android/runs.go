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

// networkSettle is how long a run waits after the device's pod has become ready, so that the nodes' Service rules can
// catch up. A tool may try to connect only once.
const networkSettle = 2 * time.Second

// maxOverrides limits the overrides that tasks add, to leave room for users in status.woken. One is enough to keep the
// device awake.
const maxOverrides = 32

// observeRuns finds the Jobs that are queued for the device, and whose turn it is.
func (p *devicePass) observeRuns(ctx context.Context) error {
	var list batchv1.JobList
	options := []client.ListOption{client.InNamespace(p.device.Namespace), client.MatchingFields{v1alpha1.LabelTaskDevice: p.device.Name}}
	err := p.Client.List(ctx, &list, append(options, kube.Unsynced)...)
	if err == nil && len(list.Items) > 0 {
		// List again, and this time wait for our own writes. If a run that was just started still looked suspended,
		// another could be given its turn.
		err = p.Client.List(ctx, &list, options...)
	}
	if err != nil {
		return health.Unobserved("its tasks' Jobs", err)
	}
	for i := range list.Items {
		job := &list.Items[i]
		t := turnOf(job)
		if !jobs.Ended(job) && (t.started || !t.queued.IsZero() && job.DeletionTimestamp == nil) {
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

// setTaskOverrides replaces the tasks' overrides in status with one for each run whose turn it is. A run that only
// needs the device awake gets none, and the first of those is returned as neededBy.
func (p *devicePass) setTaskOverrides() (neededBy string) {
	status := &p.device.Status
	status.Woken = withoutTasks(status.Woken)
	status.Suspended = withoutTasks(status.Suspended)
	for _, t := range p.turns {
		override := v1alpha1.Override{Actor: taskActor + t.task, Reason: "for Job " + t.job.Name}
		deadline := t.job.Spec.ActiveDeadlineSeconds
		start := t.job.Status.StartTime
		if t.started && deadline != nil && start != nil {
			override.Until = power.Until(start.Time, time.Duration(*deadline)*time.Second+time.Minute)
		}
		switch {
		case t.waiting != "":
		case t.need == needWake && len(status.Woken) < maxOverrides:
			status.Woken = power.WithOverride(status.Woken, override)
		case t.need.exclusive():
			status.Suspended = power.WithOverride(status.Suspended, override)
		default:
			neededBy = cmp.Or(neededBy, override.Actor)
		}
	}
	return neededBy
}

// startRuns unsuspends the Job of each run whose turn it is, once the device is ready for it. pending is what the
// device is still waiting for, or nil.
func (p *devicePass) startRuns(ctx context.Context, wanted desiredPod, pending *health.Problem) {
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

// notReady says why the device is not ready for a run, or returns "".
func (p *devicePass) notReady(wanted desiredPod, pending *health.Problem) string {
	const booting = "Android is booting"
	switch problem := cmp.Or(p.specProblem, p.Report.Worst(), pending); {
	case problem != nil:
		return problem.Message
	case !wanted.matches(p.pod) || p.Report.Conflicted():
		return booting
	case wanted.role == roleReservation:
		return ""
	}
	at := slices.IndexFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	// The node's clock may be ahead of ours. Skip the wait if that would make it much longer than networkSettle.
	wait := p.pod.Status.Conditions[at].LastTransitionTime.Add(networkSettle).Sub(p.Now)
	if wait > 0 && wait <= 2*networkSettle {
		p.RequeueAfter(wait)
		return booting
	}
	return ""
}
