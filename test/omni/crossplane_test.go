//go:build linux

package omni

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
)

// claimDefinition has the fields that Crossplane gives a claim, and Tanuu's parameters.
const claimDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: tanuunodes.tanuu.dev}
spec:
  group: tanuu.dev
  scope: Namespaced
  names: {kind: TanuuNode, plural: tanuunodes}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                compositeDeletePolicy: {type: string, enum: [Background, Foreground]}
                resourceRef: {type: object, properties: {name: {type: string}}}
                compositionSelector: {type: object, properties: {matchLabels: {type: object, additionalProperties: {type: string}}}}
                parameters:
                  type: object
                  properties: {zone: {type: string}, providerConfig: {type: string}, talosVersion: {type: string}, subnetwork: {type: string}, serviceAccount: {type: string}, machineType: {type: string}}
`

// With these selectors a machine never comes, or is named after its composite.
const soldOut, composed = "sold-out", "composed"

// startCrossplane boots a machine for each claim, and lets a claim go once it has destroyed that.
func startCrossplane(ctx context.Context) error {
	if err := kit.ApplyYAML(ctx, plane, "", claimDefinition); err != nil {
		return err
	}
	claims := &unstructured.UnstructuredList{}
	claims.SetAPIVersion("tanuu.dev/v1beta1")
	claims.SetKind("TanuuNodeList")
	if err := kit.Eventually(ctx, kit.Timeout, func() error { return plane.List(ctx, claims) }); err != nil {
		return errors.Join(errors.New("claims are not served"), err)
	}
	go func() {
		made := map[types.UID]string{}
		for range time.Tick(100 * time.Millisecond) {
			if plane.List(ctx, claims) == nil {
				for i := range claims.Items {
					compose(ctx, &claims.Items[i], made)
				}
			}
		}
	}()
	return nil
}

func compose(ctx context.Context, claim *unstructured.Unstructured, made map[types.UID]string) {
	patch := func(text string) bool {
		return plane.Patch(ctx, claim, client.RawPatch(types.MergePatchType, []byte(text))) == nil
	}
	selector, _, _ := unstructured.NestedString(claim.Object, "spec", "compositionSelector", "matchLabels", "nodetype")
	composite := claim.GetName() + "-x7k2p"
	switch {
	case claim.GetDeletionTimestamp() != nil:
		omni.with(func() {
			if gone := omni.machines[made[claim.GetUID()]]; gone != nil && gone.connected {
				gone.connected = false
				omni.history = append(omni.history, "destroyed "+gone.host)
			}
		})
		patch(`{"metadata": {"finalizers": null}}`)
	case len(claim.GetFinalizers()) > 0:
	case !patch(`{"metadata": {"finalizers": ["finalizer.apiextensions.crossplane.io"]}, "spec": {"resourceRef": {"name": "` +
		composite + `"}}}`):
	case selector == soldOut:
		patch(
			`{"status": {"conditions": [{"type": "Synced", "status": "False", "reason": "ReconcileError", "message": "the zone has no such machines left"}]}}`)
	case selector == composed:
		made[claim.GetUID()] = omni.boot(composite + ".c.project.internal")
	default:
		// A stranger whose name contains the node's must not be taken for it.
		omni.boot("not-" + claim.GetName())
		made[claim.GetUID()] = omni.boot(claim.GetName())
	}
}
