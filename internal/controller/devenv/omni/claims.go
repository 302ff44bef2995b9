package omni

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func (c *cluster) claimsNamespace() string { return cmp.Or(c.Claims.Namespace, c.Home) }

// describeClaim returns the kubectl arguments that identify a Crossplane claim.
func (c *cluster) describeClaim(name string) string {
	return fmt.Sprintf("-n %s %s/%s", c.claimsNamespace(), strings.ToLower(c.Claims.Kind), name)
}

func unknownKind(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

func (c *cluster) readClaims(ctx context.Context) error {
	var list unstructured.UnstructuredList
	list.SetAPIVersion(c.Claims.APIVersion)
	list.SetKind(c.Claims.Kind + "List")
	err := c.Client.List(ctx, &list, client.InNamespace(c.claimsNamespace()), client.MatchingLabels(c.ownerLabels()))
	if err != nil && !unknownKind(err) {
		return health.Unobserved("its claims", err)
	}
	c.claims = map[string]*unstructured.Unstructured{}
	for i := range list.Items {
		c.claims[list.Items[i].GetName()] = &list.Items[i]
	}
	return nil
}

// createClaim creates the Crossplane claim for node. The claim is never updated, because Crossplane would replace its
// machine.
func (c *cluster) createClaim(ctx context.Context, pool v1alpha1.Pool, node *v1alpha1.DevenvNode) error {
	claim := &unstructured.Unstructured{}
	claim.SetAPIVersion(c.Claims.APIVersion)
	claim.SetKind(c.Claims.Kind)
	claim.SetNamespace(c.claimsNamespace())
	claim.SetName(node.Name)
	claim.SetLabels(c.nodeLabels(pool, node))
	spec := c.spec
	poolSpec := c.pool(pool)
	claim.Object["spec"] = map[string]any{
		// With foreground deletion, the claim exists until its machine has been destroyed.
		"compositeDeletePolicy": "Foreground",
		"compositionSelector": map[string]any{
			"matchLabels": withoutEmpty(map[string]string{
				"provider": string(spec.CloudProvider),
				"nodetype": string(poolSpec.Selector),
			}),
		},
		"parameters": withoutEmpty(map[string]string{
			"zone":           string(spec.Zone),
			"providerConfig": string(spec.ProviderConfig),
			"subnetwork":     spec.Subnetwork,
			"serviceAccount": spec.ServiceAccount,
			"machineType":    string(poolSpec.MachineType),
			"talosVersion":   strings.NewReplacer("v", "", ".", "").Replace(spec.TalosVersion),
		}),
	}
	switch err := c.Client.Create(ctx, claim); {
	case unknownKind(err):
		return health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"making a claim: %v; an administrator must install Crossplane's definition, or correct the chart's devenvs.omni.claims",
			err)
	case apierrors.IsAlreadyExists(err):
		return health.Stalled(v1alpha1.ReasonNameTaken,
			"the claim %s has lost its labels, or is another's; ask an administrator to see: kubectl describe %s",
			node.Name, c.describeClaim(node.Name))
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err):
		return health.Stalled(v1alpha1.ReasonChildRefused, "%v; correct the spec, or ask an administrator about Crossplane's definition",
			err)
	case err != nil:
		return fmt.Errorf("making the claim %s: %w", node.Name, err)
	}
	c.claims[node.Name] = claim
	return nil
}

// withoutEmpty returns the values that are not empty, as unstructured content.
func withoutEmpty(values map[string]string) map[string]any {
	content := map[string]any{}
	for key, value := range values {
		if value != "" {
			content[key] = value
		}
	}
	return content
}

// problemOf returns what Crossplane says is wrong with a claim, as a suffix for a message, or "".
func problemOf(claim *unstructured.Unstructured) string {
	var read struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(claim.Object, &read) != nil {
		return ""
	}
	for _, kind := range []string{"Synced", "Ready"} {
		condition := meta.FindStatusCondition(read.Status.Conditions, kind)
		if condition != nil && condition.Status == metav1.ConditionFalse {
			return " (Crossplane says: " + health.ClipTo(cmp.Or(condition.Message, condition.Reason), 400) + ")"
		}
	}
	return ""
}
