//go:build linux

package localcluster

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
)

// annotationDrainedByDown marks a Fleet that "dormouse down" drained, so that the next start ends that drain, and not
// one that the user began.
const annotationDrainedByDown = "dormouse.dev/drained-by-down"

// DrainFleets begins to hibernate the machines on the cluster's nodes, and returns the names of the Fleets that have any.
func DrainFleets(ctx context.Context, dir state.Dir, api client.Client) (names []string, err error) {
	nodes, err := node.All(dir)
	if err != nil {
		return nil, err
	}
	var instances v1alpha1.InstanceList
	if err := api.List(ctx, &instances); err != nil {
		return nil, ignoreNotInstalled(err)
	}
	for _, n := range nodes {
		isOnNode := func(instance v1alpha1.Instance) bool { return instance.Status.Fleet == n.Name() }
		if !n.IsReady() || !slices.ContainsFunc(instances.Items, isOnNode) {
			continue
		}
		var fleet v1alpha1.Fleet
		if err := api.Get(ctx, client.ObjectKey{Name: n.Name()}, &fleet); err != nil {
			return nil, err
		}
		names = append(names, fleet.Name)
		if fleet.Spec.Drain {
			continue
		}
		if err := setDrain(ctx, api, fleet.Name, `"true"`, "true"); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// EndDrains undoes DrainFleets.
func EndDrains(ctx context.Context, api client.Client) error {
	var fleets v1alpha1.FleetList
	if err := api.List(ctx, &fleets); err != nil {
		return ignoreNotInstalled(err)
	}
	for _, fleet := range fleets.Items {
		if !metav1.HasAnnotation(fleet.ObjectMeta, annotationDrainedByDown) {
			continue
		}
		if err := setDrain(ctx, api, fleet.Name, "null", "null"); err != nil {
			return fmt.Errorf("ending the drain of the Fleet %s: %w", fleet.Name, err)
		}
	}
	return nil
}

// setDrain sets the annotation and spec.drain of a Fleet to two JSON values.
func setDrain(ctx context.Context, api client.Client, name, annotation, drain string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}},"spec":{"drain":%s}}`, annotationDrainedByDown, annotation, drain)
	return api.Patch(ctx, &v1alpha1.Fleet{ObjectMeta: metav1.ObjectMeta{Name: name}}, client.RawPatch(types.MergePatchType, patch))
}

func ignoreNotInstalled(err error) error {
	if meta.IsNoMatchError(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
