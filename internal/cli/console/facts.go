package console

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// factsOf returns what an object's page says of it besides its state.
func factsOf(object v1alpha1.Object) (facts [][2]string) {
	add := func(label, value string) {
		if value != "" {
			facts = append(facts, [2]string{label, value})
		}
	}
	switch object := object.(type) {
	case *v1alpha1.Environment:
		add("Template", string(object.Spec.Template))
		for _, name := range slices.Sorted(maps.Keys(object.Spec.Parameters)) {
			add("Parameter "+name, string(object.Spec.Parameters[name].Raw))
		}
	case *v1alpha1.Instance:
		add("Type", string(object.Spec.InstanceTypeRef.Name))
		add("Fleet", object.Status.Fleet)
	case *v1alpha1.Snapshot:
		add("Machine", string(object.Spec.InstanceRef.Name))
		add("Fleet", object.Status.Fleet)
	case *v1alpha1.FlowModule:
		if activity := object.Status.Activity; activity != nil && activity.NextTick != nil {
			add("Next tick", activity.NextTickOf+" at "+activity.NextTick.UTC().Format(time.RFC3339))
		}
	case *v1alpha1.Fleet:
		add("Node", object.Status.NodeName)
		add("Capacity", describeResources(object.Status.Capacity))
		add("For machines", describeResources(object.Status.Allocatable))
		if runtime := object.Status.Runtime; runtime != nil {
			add("Runtime", runtime.Name+" "+runtime.Version+", with "+runtime.Accelerator)
			add("Emulated, since", runtime.WhyEmulated)
		}
		for _, taint := range object.Spec.Taints {
			add("Taint", fmt.Sprintf("%s:%s", taint.Key, taint.Effect))
		}
	}
	return facts
}

func describeResources(resources corev1.ResourceList) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		amount := resources[name]
		if name == corev1.ResourceCPU {
			parts = append(parts, amount.String()+" CPU")
		} else {
			parts = append(parts, fmt.Sprintf("%.1f GiB of %s", amount.AsApproximateFloat64()/(1<<30), name))
		}
	}
	return strings.Join(parts, ", ")
}

// machinesOn returns none to a caller who may not list the machines of every namespace.
func (c *caller) machinesOn(ctx context.Context, fleet *v1alpha1.Fleet) (rows []row) {
	var list v1alpha1.InstanceList
	_ = c.Cluster.List(ctx, &list)
	for i := range list.Items {
		if list.Items[i].Status.Fleet == fleet.Name {
			rows = append(rows, rowOf(&list.Items[i]))
		}
	}
	return rows
}
