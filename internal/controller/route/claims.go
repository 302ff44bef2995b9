package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const routeIndex = "route"

// PortsExhausted counts the times that a route was refused a port.
var PortsExhausted = prometheus.NewCounter(prometheus.CounterOpts{
	Name: "dormouse_port_refusals_total", Help: "Attempts to claim a port that found every gateway's range full.",
})

func claimsOf(route client.Object) client.ListOption {
	return client.MatchingFields{routeIndex: client.ObjectKeyFromObject(route).String()}
}

func claimName(gateway string, port int32) string { return fmt.Sprintf("%s-%d", gateway, port) }

func routeOf(claim *v1alpha1.PortClaim) client.ObjectKey {
	return client.ObjectKey{Namespace: claim.Spec.Route.Namespace, Name: claim.Spec.Route.Name}
}

// wants reports whether route still needs claim. During a change of leader, two controllers may each have claimed a
// gateway port for it. The route keeps the one that reached its status first.
func (r *Reconciler) wants(route *v1alpha1.WakeRoute, claim *v1alpha1.PortClaim) bool {
	spec := claim.Spec
	if spec.TargetUID != targetUID(route) || !slices.Contains(r.Gateways, spec.Gateway) ||
		!slices.ContainsFunc(route.Spec.Ports, func(p v1alpha1.RoutePort) bool { return p.Port == spec.Port }) {
		return false
	}
	if chosen := route.Status.Gateway; chosen != nil && slices.Contains(r.Gateways, chosen.Name) {
		competes := func(l v1alpha1.Listener) bool { return l.Port == spec.Port && l != spec.Listener }
		return chosen.Name == spec.Gateway && !slices.ContainsFunc(route.Status.Listeners, competes)
	}
	return true
}

// claimPorts returns the route's gateway, and a listener for each of its ports. It creates the PortClaims that are
// missing.
func (r *Reconciler) claimPorts(ctx context.Context, route *v1alpha1.WakeRoute) (gateway string, listeners []v1alpha1.Listener, err error) {
	var claims v1alpha1.PortClaimList
	if err := r.Client.List(ctx, &claims, claimsOf(route)); err != nil {
		return "", nil, health.Unobserved("PortClaims", err)
	}
	if chosen := route.Status.Gateway; chosen != nil && slices.Contains(r.Gateways, chosen.Name) {
		gateway = chosen.Name
	}
	var missing []int32
	for _, port := range route.Spec.Ports {
		at := slices.IndexFunc(claims.Items, func(c v1alpha1.PortClaim) bool {
			return c.Spec.Port == port.Port && r.wants(route, &c) && cmp.Or(gateway, c.Spec.Gateway) == c.Spec.Gateway
		})
		if at < 0 {
			missing = append(missing, port.Port)
			continue
		}
		gateway = claims.Items[at].Spec.Gateway
		listeners = append(listeners, claims.Items[at].Spec.Listener)
	}

	candidates := r.Gateways
	if gateway != "" {
		candidates = []string{gateway}
	}
	gateway, free, err := r.ports.reserve(route.Namespace, candidates, len(missing))
	if errors.Is(err, errNamespaceFull) {
		return "", nil, health.Stalled(v1alpha1.ReasonPortsExhausted,
			"a namespace may hold %s of the gateway, and a freed one counts for %s more; "+
				"turn sleep off somewhere here, or have an administrator raise gateway.portsPerNamespace",
			health.Count(r.ports.perNamespace, "port"), r.PortRest)
	}
	if err != nil {
		PortsExhausted.Inc()
		return "", nil, health.Stalled(v1alpha1.ReasonPortsExhausted,
			"the gateway has no free port in %s; turn sleep off here, or have an administrator widen gateway.ports or raise gateway.shards",
			&r.Ports)
	}
	for i, port := range missing {
		listener := v1alpha1.Listener{Port: port, GatewayPort: free[i]}
		if err := r.createClaim(ctx, route, gateway, listener); err != nil {
			unused := free[i:]
			if apierrors.IsAlreadyExists(err) {
				// Another leader has claimed this port, so it is not free.
				unused = unused[1:]
			}
			r.ports.set(gateway, "", unused...)
			return "", nil, err
		}
		listeners = append(listeners, listener)
	}
	slices.SortFunc(listeners, func(a, b v1alpha1.Listener) int { return cmp.Compare(a.Port, b.Port) })
	return gateway, listeners, nil
}

func (r *Reconciler) createClaim(ctx context.Context, route *v1alpha1.WakeRoute, gateway string, listener v1alpha1.Listener) error {
	claim := &v1alpha1.PortClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: claimName(gateway, listener.GatewayPort)},
		Spec: v1alpha1.PortClaimSpec{
			Listener: listener, Gateway: gateway, TargetUID: targetUID(route),
			Route: v1alpha1.ChildRef{Namespace: route.Namespace, Name: route.Name},
		},
	}
	if err := r.Client.Create(ctx, claim, children.FieldOwner); err != nil {
		return fmt.Errorf("creating PortClaim %s: %w", claim.Name, err)
	}
	return nil
}

// claimReconciler deletes a PortClaim that no route needs any more, after leaving its port unused for PortRest. It also
// keeps the claim's NetworkPolicy if MirrorPolicies is set.
type claimReconciler struct{ *Reconciler }

// Reconcile implements reconcile.ObjectReconciler.
func (r claimReconciler) Reconcile(ctx context.Context, claim *v1alpha1.PortClaim) (ctrl.Result, error) {
	var route v1alpha1.WakeRoute
	err := r.Client.Get(ctx, routeOf(claim), &route)
	if err != nil && !apierrors.IsNotFound(err) {
		return ctrl.Result{}, err
	}
	wanted := err == nil && r.wants(&route, claim)

	var report health.Report
	set := r.Client.Of(claim)
	if wanted && r.MirrorPolicies {
		report.Add(set.Apply(ctx, mirrorPolicy(claim, &route), children.Policy{}))
	}
	// Nodes send clients to a released port for a moment longer, so its policy stays until the claim is deleted.
	if !r.MirrorPolicies {
		report.Add(set.Prune(ctx, &networkingv1.NetworkPolicyList{}))
	}
	err = set.Patch(ctx, claim, func() {
		if wanted {
			claim.Spec.ReleasedAt = nil
		} else if claim.Spec.ReleasedAt == nil {
			claim.Spec.ReleasedAt = new(metav1.NewTime(r.Clock.Now()))
		}
	})
	report.Add(client.IgnoreNotFound(err))
	if worst := report.Worst(); worst != nil {
		return ctrl.Result{}, worst
	}
	if wanted || report.Conflicted() {
		return report.Result(0)
	}
	if rest := r.PortRest - r.Clock.Since(claim.Spec.ReleasedAt.Time); rest > 0 {
		return report.Result(rest)
	}
	err = r.Client.Delete(ctx, claim, client.Preconditions{ResourceVersion: &claim.ResourceVersion})
	report.Add(client.IgnoreNotFound(err))
	return report.Result(0)
}
