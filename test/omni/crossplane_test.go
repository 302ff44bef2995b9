//go:build linux

package omni

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fakeCrossplane boots a machine for each claim, and for each composite resource of Crossplane 2. It also plays the
// garbage collector for those.
type fakeCrossplane struct {
	// made has the machine of each claim.
	made map[types.UID]string
}

type composition struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		CompositeTypeRef metav1.TypeMeta
		Pipeline         []struct {
			Input struct {
				Resources []struct {
					Patches []struct{ FromFieldPath, ToFieldPath string }
				}
			}
		}
	}
}

func startCrossplane(ctx context.Context) error {
	if err := installDefinitions(ctx); err != nil {
		return err
	}
	go func() {
		crossplane := fakeCrossplane{made: map[types.UID]string{}}
		for range time.Tick(100 * time.Millisecond) {
			for _, claim := range slices.Concat(listKind(ctx, claimKind), listKind(ctx, compositeKind)) {
				crossplane.reconcile(ctx, &claim)
			}
		}
	}()
	return nil
}

// listKind returns nothing if that fails, and is tried again.
func listKind(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) []unstructured.Unstructured {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	_ = plane.List(ctx, &list, options...)
	return list.Items
}

func (x fakeCrossplane) reconcile(ctx context.Context, claim *unstructured.Unstructured) {
	patch := func(text string) bool {
		return plane.Patch(ctx, claim, client.RawPatch(types.MergePatchType, []byte(text))) == nil
	}
	if claim.GetDeletionTimestamp() != nil {
		x.destroy(claim)
		patch(`{"metadata": {"finalizers": null}}`)
		return
	}
	if len(claim.GetFinalizers()) > 0 {
		return
	}
	chosen := choose(ctx, claim)
	if chosen == nil || !patch(`{"metadata": {"finalizers": ["finalizer.apiextensions.crossplane.io"]}}`) {
		return
	}
	if chosen.Name == soldOut {
		patch(`{"status": {"conditions": [
			{"type": "Synced", "status": "False", "reason": "ReconcileError", "message": "the zone has no such machines left"}]}}`)
		return
	}
	// A machine whose name only contains the node's must not be taken for it.
	omni.boot("not-" + claim.GetName())
	id := omni.boot(hostName(claim, chosen) + ".c.project.internal")
	digits, _, _ := unstructured.NestedString(claim.Object, "spec", "parameters", "talosVersion")
	omni.with(func() {
		omni.machines[id].talos = fmt.Sprintf("v1.%s.%s", digits[1:len(digits)-1], digits[len(digits)-1:])
		omni.machines[id].composition = chosen.Name
	})
	x.made[claim.GetUID()] = id
}

// destroy ends a claim's machine. Unless the deletion is in the foreground, the claim is gone long before its machine,
// which here runs on for ever.
func (x fakeCrossplane) destroy(claim *unstructured.Unstructured) {
	policy, _, _ := unstructured.NestedString(claim.Object, "spec", "compositeDeletePolicy")
	if policy != "Foreground" && !slices.Contains(claim.GetFinalizers(), metav1.FinalizerDeleteDependents) {
		return
	}
	omni.with(func() {
		if gone := omni.machines[x.made[claim.GetUID()]]; gone != nil && gone.connected {
			gone.connected = false
			omni.history = append(omni.history, "destroyed "+gone.host)
		}
	})
}

// choose returns the composition that a claim names. If it names none, Crossplane picks at random among those that match.
func choose(ctx context.Context, claim *unstructured.Unstructured) *composition {
	fields, _, _ := unstructured.NestedMap(claim.Object, "spec")
	if claim.GroupVersionKind() == compositeKind {
		fields, _, _ = unstructured.NestedMap(fields, "crossplane")
	}
	name, _, _ := unstructured.NestedString(fields, "compositionRef", "name")
	selector, _, _ := unstructured.NestedStringMap(fields, "compositionSelector", "matchLabels")
	kind := schema.FromAPIVersionAndKind("apiextensions.crossplane.io/v1", "Composition")
	var candidates []*composition
	for _, item := range listKind(ctx, kind, client.MatchingLabels(selector)) {
		var found composition
		text, _ := item.MarshalJSON()
		if json.Unmarshal(text, &found) != nil || found.Spec.CompositeTypeRef.APIVersion != claim.GetAPIVersion() {
			continue
		}
		if name == "" || name == found.Name {
			candidates = append(candidates, &found)
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	return candidates[rand.IntN(len(candidates))]
}

// hostName is the external name that the composition gives the machine, or else one that Crossplane generates.
func hostName(claim *unstructured.Unstructured, chosen *composition) string {
	composite := map[string]string{"metadata.name": claim.GetName()}
	if claim.GroupVersionKind() == claimKind {
		composite["metadata.name"] += "-x7k2p"
		composite["metadata.labels[crossplane.io/claim-name]"] = claim.GetName()
	}
	const externalName = "metadata.annotations[crossplane.io/external-name]"
	for _, step := range chosen.Spec.Pipeline {
		for _, patch := range step.Input.Resources[0].Patches {
			if name := composite[patch.FromFieldPath]; name != "" && patch.ToFieldPath == externalName {
				return name
			}
		}
	}
	return composite["metadata.name"] + "-9qz4m"
}
