package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// sweep returns the runtime's instance for cached, which is empty if the Instance was not found. Any other instance
// that the runtime has under this name is handled as an orphan. wait is when to sweep again, or zero.
func (a *Agent) sweep(
	ctx context.Context,
	key client.ObjectKey,
	cached *v1alpha1.Instance,
) (have *runtimev1.Instance, wait time.Duration, err error) {
	list, err := a.runtime.ListInstances(ctx, &runtimev1.ListInstancesRequest{})
	for _, found := range list.GetInstances() {
		foundKey, ours := a.keyOf(found)
		if found.GetId() == string(cached.Status.ID) {
			have = found
			a.orphans.Delete(found.GetId())
		} else if ours && foundKey == key {
			left, orphanErr := a.keepOrphan(ctx, key, found)
			wait = health.Soonest(wait, left)
			err = errors.Join(err, orphanErr)
		}
	}
	return have, wait, err
}

// keepOrphan hibernates a virtual machine that has no Instance, and deletes it after KeepOrphans. A normal deletion
// would have waited for this agent, so the Instance was more likely lost with its cluster, and may yet be restored.
func (a *Agent) keepOrphan(ctx context.Context, key client.ObjectKey, found *runtimev1.Instance) (left time.Duration, err error) {
	// Confirm with the API server, because a stale cache must never cause a disk to be destroyed.
	var live v1alpha1.Instance
	if err := a.apiReader.Get(ctx, key, &live); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	// A host that was given up for lost during a move may come back with a copy that no longer counts.
	hasMovedAway := live.Status.Fleet != "" && live.Status.Fleet != a.Fleet && live.Status.Move == nil
	if string(live.Status.ID) == found.GetId() && !hasMovedAway {
		return 0, nil
	}
	since, known := a.orphans.LoadOrStore(found.GetId(), time.Now())
	if !known {
		slog.Warn("a machine has no Instance, and will be removed unless that is restored",
			"instance", key.String(), "id", found.GetId(), "after", a.KeepOrphans.String())
	}
	left = a.KeepOrphans - time.Since(since.(time.Time))
	if left <= 0 {
		_, err = a.runtime.DeleteInstance(ctx, &runtimev1.DeleteInstanceRequest{Id: found.GetId()})
		if err == nil {
			a.orphans.Delete(found.GetId())
		}
		return 0, err
	}
	if settings := found.GetSettings(); settings.GetPower() == runtimev1.Power_POWER_ON {
		settings.Power = runtimev1.Power_POWER_HIBERNATE
		_, err = a.runtime.UpdateInstance(ctx, &runtimev1.UpdateInstanceRequest{Id: found.GetId(), Settings: settings})
	}
	return left, err
}
