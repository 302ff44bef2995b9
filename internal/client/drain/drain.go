// Package drain follows the drain of a Fleet.
package drain

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Pending describes what a drain is still waiting for, or returns "" if it has finished.
func Pending(ctx context.Context, c client.Reader, name string) (string, error) {
	var fleet v1alpha1.Fleet
	var instances v1alpha1.InstanceList
	if err := c.Get(ctx, client.ObjectKey{Name: name}, &fleet); err != nil {
		return "", err
	}
	if err := c.List(ctx, &instances, client.MatchingFields{"status.fleet": name}); err != nil {
		return "", err
	}
	if fleet.Status.State == v1alpha1.FleetDrained && fleet.Status.ObservedGeneration == fleet.Generation {
		return "", nil
	}
	ready := meta.FindStatusCondition(fleet.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue {
		return ready.Message, nil
	}
	var running []string
	for _, instance := range instances.Items {
		if host := instance.Status.Host; host != nil && host.State != v1alpha1.HostHibernated && host.State != v1alpha1.HostStopped {
			running = append(running, instance.Namespace+"/"+instance.Name)
			if host.Problem != nil {
				running[len(running)-1] += " (" + host.Problem.Message + ")"
			}
		}
	}
	slices.Sort(running)
	return "hibernating " + health.Some(running), nil
}
