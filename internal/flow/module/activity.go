package module

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
)

const (
	// activityPeriod is how often a replica looks at its own use, and so how late it may report a run.
	activityPeriod = 200 * time.Millisecond
	// quietTime is how long a replica must have had no run before it says so. It bounds how often status is written.
	quietTime = 30 * time.Second
	// longRun is how long a replica must have been busy without a break before it names the flow.
	longRun = time.Second
)

// reportActivity keeps this replica's part of status.activity current, until ctx is cancelled. The controller decides
// from that when the namespace's flows sleep and wake.
func (r *replica) reportActivity(ctx context.Context) {
	lastUse := time.Now()
	lastBreak := lastUse
	for engine.Sleep(ctx, activityPeriod) == nil {
		now := time.Now()
		// Until its flows are loaded, a replica does not know of their work.
		if r.engine.WasUsed() || !r.flows.ready.Load() {
			lastUse = now
		}
		busyFlow := r.engine.BusyFlow()
		if busyFlow == "" {
			lastBreak = now
		}
		sleepsAfter := power.SleepsAfter(r.module(ctx, v1alpha1.StandardModule).GetPowerSpec().Sleep.After)
		err := r.editActivity(ctx, func(activity *v1alpha1.FlowActivity) {
			delete(activity.IdleSince, r.Pod)
			if now.Sub(lastUse) >= min(quietTime, sleepsAfter) {
				activity.IdleSince[r.Pod] = metav1.NewTime(lastUse.Add(time.Second)).Rfc3339Copy()
			}
			if now.Sub(lastBreak) >= longRun {
				activity.LongRuns[r.Pod] = cmp.Or(activity.LongRuns[r.Pod], busyFlow)
			} else {
				delete(activity.LongRuns, r.Pod)
			}
			if r.leading() != nil && r.flows.ready.Load() {
				r.describeWork(activity, now)
			}
		})
		if err != nil && ctx.Err() == nil {
			slog.Warn("the module's use could not be reported", "error", err)
			_ = engine.Sleep(ctx, time.Second)
		}
	}
}

// describeWork says in activity what the module's nodes and its store need it for.
func (r *replica) describeWork(activity *v1alpha1.FlowActivity, now time.Time) {
	activity.NeededBy = ""
	activity.NextTick = nil
	activity.NextTickOf = ""
	if flow := r.durable.flowWithSteps(); flow != "" {
		activity.NeededBy = stepsOf(flow)
	}
	switch work := r.engine.NextWork(now); {
	case work == nil:
	case work.Due.IsZero():
		activity.NeededBy = "the node " + names.Node(work.Flow, work.Node)
	default:
		activity.NextTick = new(metav1.NewTime(work.Due).Rfc3339Copy())
		activity.NextTickOf = names.Node(work.Flow, work.Node)
	}
}

func stepsOf(flow string) string { return "the stored steps of flow/" + flow }

// editActivity patches status.activity if edit changes it. A replica's patch leaves the entries of the others alone.
func (r *replica) editActivity(ctx context.Context, edit func(*v1alpha1.FlowActivity)) error {
	before := &v1alpha1.FlowModule{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name}}
	before.Status.Activity = r.module(ctx, r.Name).Status.Activity.DeepCopy()
	activity := cmp.Or(before.Status.Activity.DeepCopy(), &v1alpha1.FlowActivity{})
	if activity.IdleSince == nil {
		activity.IdleSince = map[string]metav1.Time{}
	}
	if activity.LongRuns == nil {
		activity.LongRuns = map[string]string{}
	}
	edit(activity)
	if equality.Semantic.DeepEqual(activity, before.Status.Activity) {
		return nil
	}
	after := before.DeepCopy()
	after.Status.Activity = activity
	return r.patchStatus(ctx, before, after)
}

// module returns a FlowModule from the cache, or an empty one. It must not be changed.
func (r *replica) module(ctx context.Context, name string) *v1alpha1.FlowModule {
	module := &v1alpha1.FlowModule{}
	_ = r.cached.Get(ctx, r.key(name), module, client.UnsafeDisableDeepCopy)
	return module
}

// deadlineFor returns how long to wait for the store or for another module: for the given time or, just after a wake, for
// as long as a start may take. They are woken together with this module, and may be slower to start.
func (r *replica) deadlineFor(ctx context.Context, usual time.Duration) time.Time {
	deadline := time.Now().Add(usual)
	standard := r.module(ctx, v1alpha1.StandardModule)
	if wake := standard.Status.LastWake; wake != nil && wake.Time.Add(power.HoldTimeout(standard)).After(deadline) {
		return wake.Time.Add(power.HoldTimeout(standard))
	}
	return deadline
}
