package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// silenceLimit is how long an agent may go without a heartbeat.
const silenceLimit = 4 * v1alpha1.HeartbeatInterval

type fleetReconciler struct {
	*Family
	// heard holds a beat for each Fleet's name.
	heard *sync.Map
}

// beat is an agent's latest heartbeat, and when this process saw it. So the host's clock need not be right.
type beat struct{ said, seen time.Time }

// Reconcile says whether a Fleet's agent is still heard from, and how far a drain has come.
func (r fleetReconciler) Reconcile(ctx context.Context, fleet *v1alpha1.Fleet) (ctrl.Result, error) {
	stored, status, now := fleet.DeepCopy(), &fleet.Status, r.Clock.Now()
	status.ClientCertificate = control.CertificateOf(r.Identity)
	var problem *health.Problem
	left := r.untilSilent(fleet, now)
	switch {
	case status.Heartbeat == nil || status.Runtime == nil:
		status.State, problem = v1alpha1.FleetPending, health.Waiting(v1alpha1.ReasonAgentSilent, "its agent has yet to report; start dormouse agent on that host")
	case left <= 0:
		status.State, problem = v1alpha1.FleetOffline, health.Waiting(v1alpha1.ReasonAgentSilent, "its agent has not reported for %s; check the host, and the agent's log", silenceLimit)
	case status.Runtime.Error != "":
		status.State, problem = v1alpha1.FleetError, health.Waiting(v1alpha1.ReasonHostError, "its agent cannot reach the runtime: %s; check the runtime's log", status.Runtime.Error)
	case fleet.Spec.Drain:
		var instances v1alpha1.InstanceList
		if err := r.Client.List(ctx, &instances, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{fleetIndex: fleet.Name}); err != nil {
			return ctrl.Result{}, err
		}
		if status.State = v1alpha1.FleetDrained; slices.ContainsFunc(instances.Items, func(instance v1alpha1.Instance) bool { return !isDown(&instance.Status) }) {
			status.State = v1alpha1.FleetDraining
		}
	case fleet.Spec.Unschedulable:
		status.State = v1alpha1.FleetCordoned
	default:
		status.State = v1alpha1.FleetReady
	}
	power.Conditions(fleet).SetReady(problem, v1alpha1.ReasonAgentReporting, "")
	var report health.Report
	report.Add(r.Publish(ctx, stored, fleet))
	return report.Result(max(left, 0))
}

func (r fleetReconciler) untilSilent(fleet *v1alpha1.Fleet, now time.Time) time.Duration {
	if fleet.Status.Heartbeat == nil {
		return 0
	}
	found, known := r.heard.Load(fleet.Name)
	last, _ := found.(beat)
	if said := fleet.Status.Heartbeat.Time; !said.Equal(last.said) {
		// A new leader gives every agent its full time, but does not take one that was silent for alive.
		if last = (beat{said, now}); !known && fleet.Status.State == v1alpha1.FleetOffline {
			last.seen = time.Time{}
		}
		r.heard.Store(fleet.Name, last)
	}
	return last.seen.Add(silenceLimit).Sub(now)
}
