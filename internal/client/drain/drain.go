// Package drain follows the drain of a Fleet.
package drain

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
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
	if fleet.Spec.Empty {
		return leftOn(ctx, c, name)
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

// leftOn describes what has yet to move from a Fleet that is being emptied. What cannot move comes first, with the reason.
func leftOn(ctx context.Context, c client.Reader, fleet string) (string, error) {
	var stuck, moving []string
	for _, list := range []client.ObjectList{&v1alpha1.InstanceList{}, &v1alpha1.DiskList{}, &v1alpha1.SnapshotList{}} {
		if err := c.List(ctx, list, client.MatchingFields{"status.fleet": fleet}); err != nil {
			return "", err
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(v1alpha1.Object)
			name := strings.ToLower(children.KindOf(object)) + " " + object.GetNamespace() + "/" + object.GetName()
			condition := meta.FindStatusCondition(object.GetCommonStatus().Conditions, v1alpha1.ConditionMoving)
			if condition != nil && condition.Status == metav1.ConditionFalse {
				stuck = append(stuck, name+" ("+condition.Message+")")
			} else {
				moving = append(moving, name)
			}
			return nil
		})
		if err != nil {
			return "", err
		}
	}
	if len(stuck)+len(moving) == 0 {
		return "removing what has moved", nil
	}
	return "moving " + health.Some(append(stuck, moving...)), nil
}
