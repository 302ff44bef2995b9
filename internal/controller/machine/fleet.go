package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// heartbeatTimeout is how long an agent may go without a heartbeat before its Fleet is Offline.
const heartbeatTimeout = 4 * v1alpha1.HeartbeatInterval

type fleetReconciler struct {
	*Family
	// heartbeats maps each Fleet's name to its latest heartbeat.
	heartbeats *sync.Map
}

func (f *Family) fleetKind() driver.Kind[*v1alpha1.Fleet] {
	r := fleetReconciler{f, &sync.Map{}}
	return driver.Kind[*v1alpha1.Fleet]{Reconcile: r.reconcile, Finalize: r.reconcile}
}

// heartbeat is the timestamp that an agent last reported, and the time at which this process saw it. The timeout runs
// from the latter, so the host's clock need not be right.
type heartbeat struct{ reported, seen time.Time }

// reconcile sets a Fleet's state from its agent's heartbeat and from the progress of any drain.
func (r fleetReconciler) reconcile(ctx context.Context, p *driver.Pass[*v1alpha1.Fleet]) error {
	fleet := p.Object
	status := &fleet.Status
	status.ClientCertificate = control.CertificateOf(r.Identity)
	left := r.untilOffline(fleet, p.Now)
	p.RequeueAfter(left)
	switch {
	case status.Heartbeat == nil || status.Runtime == nil:
		status.State = v1alpha1.FleetPending
		return health.Waiting(v1alpha1.ReasonAgentSilent, "its agent has yet to report; start dormouse agent on that host")
	case left <= 0:
		status.State = v1alpha1.FleetOffline
		return health.Waiting(v1alpha1.ReasonAgentSilent, "its agent has not reported for %s; check the host, and the agent's log",
			heartbeatTimeout)
	case status.Runtime.Error != "":
		status.State = v1alpha1.FleetError
		return health.Waiting(v1alpha1.ReasonHostError, "its agent cannot reach the runtime: %s; check the runtime's log",
			status.Runtime.Error)
	case fleet.Spec.Empty:
		isEmpty, err := r.isEmpty(ctx, fleet.Name)
		if err != nil {
			return health.Unobserved("what is on it", err)
		}
		status.State = v1alpha1.FleetDrained
		if !isEmpty {
			status.State = v1alpha1.FleetDraining
			p.RequeueAfter(time.Second)
		}
	case fleet.Spec.Drain:
		var instances v1alpha1.InstanceList
		err := r.Client.List(ctx, &instances, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{fleetIndex: fleet.Name})
		if err != nil {
			return health.Unobserved("its Instances", err)
		}
		status.State = v1alpha1.FleetDrained
		if slices.ContainsFunc(instances.Items, func(instance v1alpha1.Instance) bool { return !isDown(&instance.Status) }) {
			status.State = v1alpha1.FleetDraining
		}
	case fleet.Spec.Unschedulable:
		status.State = v1alpha1.FleetCordoned
	default:
		status.State = v1alpha1.FleetReady
	}
	p.SetReady(v1alpha1.ReasonAgentReporting, "")
	return nil
}

// isEmpty reports whether nothing has files on the Fleet.
func (r fleetReconciler) isEmpty(ctx context.Context, fleet string) (bool, error) {
	for _, list := range []client.ObjectList{&v1alpha1.InstanceList{}, &v1alpha1.DiskList{}, &v1alpha1.SnapshotList{}} {
		err := r.Client.List(ctx, list, kube.Unsynced, client.UnsafeDisableDeepCopy, client.MatchingFields{fleetIndex: fleet})
		if err != nil || meta.LenList(list) > 0 {
			return false, err
		}
	}
	return true, nil
}

// untilOffline returns the time left before the agent's heartbeat times out.
func (r fleetReconciler) untilOffline(fleet *v1alpha1.Fleet, now time.Time) time.Duration {
	if fleet.Status.Heartbeat == nil {
		return 0
	}
	found, known := r.heartbeats.Load(fleet.Name)
	last, _ := found.(heartbeat)
	if reported := fleet.Status.Heartbeat.Time; !reported.Equal(last.reported) {
		// A new leader gives every agent the full timeout, except that a Fleet which was Offline stays so until its next heartbeat.
		last = heartbeat{reported: reported, seen: now}
		if !known && fleet.Status.State == v1alpha1.FleetOffline {
			last.seen = time.Time{}
		}
		r.heartbeats.Store(fleet.Name, last)
	}
	return last.seen.Add(heartbeatTimeout).Sub(now)
}
