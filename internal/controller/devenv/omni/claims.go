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
	spec, err := c.claimSpec(ctx, pool)
	if err != nil {
		return err
	}
	claim := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	claim.SetAPIVersion(c.Claims.APIVersion)
	claim.SetKind(c.Claims.Kind)
	claim.SetNamespace(c.claimsNamespace())
	claim.SetName(node.Name)
	claim.SetLabels(c.nodeLabels(pool, node))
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

func (c *cluster) claimSpec(ctx context.Context, pool v1alpha1.Pool) (map[string]any, error) {
	defined, err := c.readDefinition(ctx)
	if err != nil {
		return nil, err
	}
	composition, err := c.findComposition(ctx, defined, pool)
	if err != nil {
		return nil, err
	}
	reference := map[string]any{"name": composition}
	parameters := withoutEmpty(map[string]string{
		"zone":           string(c.spec.Zone),
		"providerConfig": string(c.spec.ProviderConfig),
		"subnetwork":     c.spec.Subnetwork,
		"serviceAccount": c.spec.ServiceAccount,
		"machineType":    string(c.pool(pool).MachineType),
		"talosVersion":   strings.NewReplacer("v", "", ".", "").Replace(c.spec.TalosVersion),
	})
	if !defined.hasClaims() {
		return map[string]any{"parameters": parameters, "crossplane": map[string]any{"compositionRef": reference}}, nil
	}
	// With foreground deletion, the claim exists until its machine has been destroyed.
	return map[string]any{"parameters": parameters, "compositionRef": reference, "compositeDeletePolicy": "Foreground"}, nil
}

// deleteClaim deletes a claim so that it stays until its machine has been destroyed.
func (c *cluster) deleteClaim(ctx context.Context, claim *unstructured.Unstructured) error {
	// A composite resource of Crossplane 2 has no policy for this. It owns the machine, so the garbage collector can wait.
	if _, isComposite, _ := unstructured.NestedMap(claim.Object, "spec", "crossplane"); isComposite {
		return c.delete(ctx, claim, client.PropagationPolicy(metav1.DeletePropagationForeground))
	}
	return c.delete(ctx, claim)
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
