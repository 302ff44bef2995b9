package flow

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// A replica has a long grace period, for the runs that it accepts as a sleep begins. When Kubernetes deletes a namespace, it
// waits for half of the longest grace period that it finds there, or until its next resync, even if that pod ends at once. So the
// replicas of such a namespace are given a short one. Their runs would end anyway, with the flows and the store.

// lastGraceSeconds is that period. Zero would delete a pod before its containers have stopped.
const lastGraceSeconds = 1

// deletionBegins passes only the update with which a namespace begins to be deleted.
var deletionBegins = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	DeleteFunc: func(event.DeleteEvent) bool { return false },
	UpdateFunc: func(update event.UpdateEvent) bool {
		return update.ObjectOld.GetDeletionTimestamp() == nil && update.ObjectNew.GetDeletionTimestamp() != nil
	},
}

// endReplicasWithNamespace deletes the module's pods quickly if its namespace is being deleted.
func (p *modulePass) endReplicasWithNamespace(ctx context.Context) error {
	isTerminating, err := kube.NamespaceIsTerminating(ctx, p.Client, p.module.Namespace)
	if err != nil || !isTerminating {
		return health.Unobserved("its namespace", err)
	}
	for _, pod := range p.podsOf(ctx, names.Module(p.module.Name)) {
		if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace <= lastGraceSeconds {
			continue
		}
		if err := p.Client.Delete(ctx, &pod, client.GracePeriodSeconds(lastGraceSeconds)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
