package sleepgroup

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

const (
	// stuckAfter is how long past its grace period a pod may stay before a stop goes on without it. Its node may be dead.
	stuckAfter = 30 * time.Second
	// deployTime is how long a deploy that has woken the group gets to apply its other workloads. For a moment after Dormouse has
	// scaled one, Dormouse manages that field, and a server-side apply of another scale would fail.
	deployTime = 3 * time.Second
)

// start scales up each member that waits for no other. wake is the latest one, or nil.
func (p *pass) start(ctx context.Context, wake *v1alpha1.Wake) {
	var untilDeployed time.Duration
	if wake != nil && wake.Cause == v1alpha1.WakeByScale {
		untilDeployed = wake.Time.Add(deployTime).Sub(p.Now)
	}
	for _, m := range p.members {
		if m.Record() == nil {
			continue
		}
		// A member that a deploy has scaled up already runs, and only its labels are left to remove.
		if m.Replicas == 0 {
			if untilDeployed > 0 {
				m.waitsFor = "waiting for the rest of the deploy"
				p.RequeueAfter(untilDeployed)
				continue
			}
			if awaited := p.awaitedBy(m); len(awaited) > 0 {
				m.waitsFor = "waiting for " + health.Some(awaited)
				p.RequeueAfter(p.untilOverdue())
				continue
			}
		}
		oldPods, err := m.BeforeStart(ctx, p.Client.Live, m.Pods, m.OwnPods())
		if oldPods != nil {
			m.waitsFor = oldPods.Message
			continue
		}
		if err == nil {
			err = m.Wake(ctx, p.Client)
		}
		p.Report.Add(err)
	}
}

// awaitedBy names the members that must become ready before m starts. A store may need all of its pods for a quorum.
func (p *pass) awaitedBy(m *member) (names []string) {
	for _, earlier := range m.earlier {
		isReady := earlier.isUp && earlier.readyPods >= earlier.Replicas
		if !isReady && !p.hasGivenUpOn(earlier) {
			names = append(names, earlier.Object.GetName())
		}
	}
	return names
}

// wakeStray scales up a workload that has left the group.
func (p *pass) wakeStray(ctx context.Context, stray *workloads.Workload) error {
	own := slices.DeleteFunc(slices.Clone(p.contents.Pods), func(pod corev1.Pod) bool {
		return pods.Finished(&pod) || pods.WorkloadKey(&pod) != stray.Key()
	})
	// If old pods are still terminating, the watch on pods triggers another pass once they are gone.
	if oldPods, err := stray.BeforeStart(ctx, p.Client.Live, own, stray.OwnPods()); oldPods != nil || err != nil {
		return err
	}
	return stray.Wake(ctx, p.Client)
}

// stop scales down each member whose clients have ended. A worker can so finish its task while its database still runs.
func (p *pass) stop(ctx context.Context) error {
	for _, m := range slices.Backward(p.members) {
		if m.Replicas == 0 {
			continue
		}
		// A member with no ready pod, as after an eviction, is of no use to its clients.
		if clients := p.clientsOf(m); len(clients) > 0 && m.readyPods > 0 {
			m.waitsFor = "waiting for " + health.Some(clients) + " to end"
			p.RequeueAfter(stuckAfter)
			continue
		}
		if err := p.setFinalizer(ctx, true); err != nil {
			return err
		}
		p.Report.Add(m.Sleep(ctx, p.Client, p.group.Name))
	}
	return nil
}

// clientsOf names the members that start after m, and still run.
func (p *pass) clientsOf(m *member) (names []string) {
	isRunning := func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil || p.Now.Sub(pod.DeletionTimestamp.Time) < stuckAfter
	}
	for _, other := range p.members {
		if slices.Contains(other.earlier, m) && (other.Replicas > 0 || slices.ContainsFunc(other.Pods, isRunning)) {
			names = append(names, other.Object.GetName())
		}
	}
	return names
}

// release leaves the scale of each workload free for the next deploy. It reports whether nothing is left to do for that, nor
// for any workload that has left the group.
func (p *pass) release(ctx context.Context) (done bool) {
	done = !slices.ContainsFunc(p.plan.strays, func(stray *workloads.Workload) bool { return stray.Record() != nil })
	all := slices.Clone(p.plan.strays)
	for _, m := range p.members {
		all = append(all, m.Workload)
	}
	for _, work := range all {
		if work.NeedsRelease() {
			err := workloads.Release(ctx, p.Client, work)
			p.Report.Add(err)
			done = done && err == nil
		}
	}
	return done
}

// countResets counts the sleeps in a row that a tool has undone. It must be called before any member is scaled.
func (p *pass) countResets(verdict power.Verdict) {
	status := &p.group.Status
	isWake := verdict.Depth == power.DepthRunning
	if !power.IsResting(status.State) || p.scaleConflict() {
		return
	}
	for _, m := range p.members {
		record := m.Record()
		// While the group is suspended, each reset counts once, when it is undone.
		if record == nil || m.Replicas == 0 || !isWake && len(p.clientsOf(m)) > 0 {
			continue
		}
		if tool := m.ResetBy(record.Template); tool != "" {
			status.ScaleResets++
			status.ScaleResetBy = tool
			return
		}
	}
	if isWake {
		p.forgetResets()
	}
}

func (p *pass) forgetResets() {
	p.group.Status.ScaleResets = 0
	p.group.Status.ScaleResetBy = ""
}

// scaleConflict reports whether the group has stopped scaling down, because a tool keeps undoing that.
func (p *pass) scaleConflict() bool { return p.group.Status.ScaleResets >= workloads.MaxResets }
