package route

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// replicaSettle delays the reaction to a change of the gateway's pods. That batches the steps of a rollout, each of
// which would cost a write for every route.
const replicaSettle = 2 * time.Second

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// SetUp starts the controllers of WakeRoutes, PortClaims, Tunnels and the companions of egress policies.
// direct must bypass the cache.
func (r *Reconciler) SetUp(ctx context.Context, manager ctrl.Manager, direct client.Client) error {
	r.direct = direct
	r.ports = newAllocator(r.Ports, r.PortsPerNamespace)
	if err := addIndexes(ctx, manager.GetFieldIndexer()); err != nil {
		return err
	}

	relevant := builder.WithPredicates(predicate.Funcs{UpdateFunc: publicationChanged})
	routes := ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.WakeRoute{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
			return publicationChanged(update) || interceptionChanged(update)
		}})).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.routesOfPod)).
		Watches(&v1alpha1.PortClaim{}, r.claimEvents()).
		Watches(&corev1.Pod{}, r.replicaEvents()).
		Watches(&corev1.Service{}, r.routesOfService(client.Object.GetName)).
		Watches(&discoveryv1.EndpointSlice{}, r.routesOfService(func(slice client.Object) string {
			return slice.GetLabels()[discoveryv1.LabelServiceName]
		})).
		Watches(&networkingv1.NetworkPolicy{}, handler.EnqueueRequestsFromMapFunc(r.routesOfPolicy)).
		WatchesRawSource(source.Func(r.pingReplicas))
	claims := ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.PortClaim{}).
		Owns(&networkingv1.NetworkPolicy{}).
		Watches(&v1alpha1.WakeRoute{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, route client.Object) []ctrl.Request {
			return kube.Requests(ctx, r.Client, &v1alpha1.PortClaimList{}, claimsOf(route))
		}), relevant)
	if err := routes.Complete(health.RetryConflicts(r.Client, r)); err != nil {
		return err
	}
	if err := claims.Complete(health.RetryConflicts(r.Client, claimReconciler{r})); err != nil {
		return err
	}
	err := ctrl.NewControllerManagedBy(manager).
		For(&networkingv1.NetworkPolicy{}, builder.WithPredicates(predicate.NewPredicateFuncs(access.ByUser))).
		Owns(&networkingv1.NetworkPolicy{}).
		Watches(&v1alpha1.WakeRoute{}, handler.EnqueueRequestsFromMapFunc(r.policiesOfRoute), relevant).
		Watches(&corev1.Service{}, handler.EnqueueRequestsFromMapFunc(r.policiesOfService)).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.allEgressPolicies),
			builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Complete(health.RetryConflicts(r.Client, companionReconciler{r}))
	if err != nil {
		return err
	}
	if err := setUpLeftovers(manager, r.Client, &discoveryv1.EndpointSlice{}); err != nil {
		return err
	}
	if err := setUpLeftovers(manager, r.Client, &networkingv1.NetworkPolicy{}); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.Tunnel{}).
		Complete(health.RetryConflicts(r.Client, tunnelReconciler{r}))
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		children.Index(ctx, indexer, &discoveryv1.EndpointSlice{}, &networkingv1.NetworkPolicy{}),
		indexer.IndexField(ctx, &networkingv1.NetworkPolicy{}, egressIndex, func(policy client.Object) []string {
			if access.LimitsEgress(policy.(*networkingv1.NetworkPolicy)) {
				return []string{limitsEgress}
			}
			return nil
		}),
		indexer.IndexField(ctx, &v1alpha1.PortClaim{}, routeIndex, func(claim client.Object) []string {
			return []string{routeOf(claim.(*v1alpha1.PortClaim)).String()}
		}),
		kube.Index(ctx, indexer, &v1alpha1.WakeRoute{}, serviceIndex, func(route *v1alpha1.WakeRoute) []string {
			return slices.AppendSeq([]string{route.Spec.Service}, maps.Keys(interceptedServices(route)))
		}),
		kube.Index(ctx, indexer, &v1alpha1.WakeRoute{}, interceptedIndex, func(route *v1alpha1.WakeRoute) (workloads []string) {
			for _, port := range route.Spec.Ports {
				if port.Intercepts != nil {
					workloads = append(workloads, port.Intercepts.Pods.Workload())
				}
			}
			return workloads
		}),
		indexer.IndexField(ctx, &discoveryv1.EndpointSlice{}, serviceIndex, func(slice client.Object) []string {
			return []string{slice.GetLabels()[discoveryv1.LabelServiceName]}
		}),
	)
}

// publicationChanged reports whether an update of a WakeRoute matters to this package. It filters out sleeps and wakes.
func publicationChanged(update event.UpdateEvent) bool {
	was := update.ObjectOld.(*v1alpha1.WakeRoute)
	is := update.ObjectNew.(*v1alpha1.WakeRoute)
	spec := was.Spec
	spec.Gate = is.Spec.Gate
	spec.Failure = is.Spec.Failure
	spec.Group = is.Spec.Group
	return !equality.Semantic.DeepEqual(spec, is.Spec) ||
		!slices.Equal(was.Status.Listeners, is.Status.Listeners) ||
		targetUID(was) != targetUID(is)
}

// interceptionChanged reports whether an update of a WakeRoute may start or end the interception of its Services.
func interceptionChanged(update event.UpdateEvent) bool {
	was := update.ObjectOld.(*v1alpha1.WakeRoute)
	is := update.ObjectNew.(*v1alpha1.WakeRoute)
	return is.Spec.Intercepts() && was.Generation != is.Generation
}

// routesOfPod returns the routes that intercept a Service of a ready pod.
func (r *Reconciler) routesOfPod(ctx context.Context, pod client.Object) []ctrl.Request {
	if !pods.Ready(pod.(*corev1.Pod)) {
		return nil
	}
	return kube.Requests(ctx, r.Client, &v1alpha1.WakeRouteList{},
		client.InNamespace(pod.GetNamespace()), client.MatchingFields{interceptedIndex: pods.WorkloadKey(pod)})
}

func (r *Reconciler) routesOfService(name func(client.Object) string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []ctrl.Request {
		return kube.Requests(
			ctx,
			r.Client,
			&v1alpha1.WakeRouteList{},
			client.InNamespace(object.GetNamespace()),
			client.MatchingFields{serviceIndex: name(object)},
		)
	})
}

func (r *Reconciler) routesOfPolicy(ctx context.Context, policy client.Object) []ctrl.Request {
	if name, ours := strings.CutPrefix(kube.ControllerKey(policy), "WakeRoute/"); ours {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: policy.GetNamespace(), Name: name}}}
	}
	if !access.ByUser(policy) {
		return nil
	}
	return kube.Requests(ctx, r.Client, &v1alpha1.WakeRouteList{}, client.InNamespace(policy.GetNamespace()))
}

func (r *Reconciler) policiesOfRoute(ctx context.Context, route client.Object) (requests []ctrl.Request) {
	found, err := r.policiesThatReach(ctx, route.(*v1alpha1.WakeRoute))
	if err != nil {
		return r.allEgressPolicies(ctx, route)
	}
	for _, user := range found {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(user.policy)})
	}
	return requests
}

func (r *Reconciler) policiesOfService(ctx context.Context, service client.Object) (requests []ctrl.Request) {
	var routes v1alpha1.WakeRouteList
	// After an error, the route's own next event does the same.
	_ = r.Client.List(ctx, &routes, kube.Unsynced, client.UnsafeDisableDeepCopy,
		client.InNamespace(service.GetNamespace()), client.MatchingFields{serviceIndex: service.GetName()})
	for i := range routes.Items {
		requests = append(requests, r.policiesOfRoute(ctx, &routes.Items[i])...)
	}
	return requests
}

func (r *Reconciler) allEgressPolicies(ctx context.Context, _ client.Object) []ctrl.Request {
	return kube.Requests(ctx, r.Client, &networkingv1.NetworkPolicyList{}, client.MatchingFields{egressIndex: limitsEgress})
}

// pingReplicas starts to ping the gateways' replicas, and enqueues every route when one stops or starts to answer. A standby
// controller pings too, so it knows at once when it takes over from a leader on the same dead node.
func (r *Reconciler) pingReplicas(ctx context.Context, routes queue) error {
	go wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		if r.Replicas.Ping(ctx, r.Gateways) {
			for _, request := range kube.Requests(ctx, r.Client, &v1alpha1.WakeRouteList{}) {
				routes.Add(request)
			}
		}
	}, control.PingInterval)
	return nil
}

// claimEvents keeps the allocator up to date.
func (r *Reconciler) claimEvents() handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, created event.CreateEvent, _ queue) {
			spec := created.Object.(*v1alpha1.PortClaim).Spec
			r.ports.set(spec.Gateway, spec.Route.Namespace, spec.GatewayPort)
		},
		DeleteFunc: func(_ context.Context, deleted event.DeleteEvent, routes queue) {
			claim := deleted.Object.(*v1alpha1.PortClaim)
			r.ports.set(claim.Spec.Gateway, "", claim.Spec.GatewayPort)
			routes.Add(ctrl.Request{NamespacedName: routeOf(claim)})
		},
	}
}

// replicaEvents enqueues every route when a replica of a gateway starts or stops serving, or begins to shut down.
func (r *Reconciler) replicaEvents() handler.EventHandler {
	serves := func(pod client.Object) bool {
		return pod.GetNamespace() == r.Namespace && pod.GetLabels()[v1alpha1.LabelGateway] != "" && pods.Serving(pod.(*corev1.Pod))
	}
	enqueueAllIf := func(ctx context.Context, changed bool, routes queue) {
		if changed {
			for _, request := range kube.Requests(ctx, r.Client, &v1alpha1.WakeRouteList{}) {
				routes.AddAfter(request, replicaSettle)
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, routes queue) {
			enqueueAllIf(ctx, !e.IsInInitialList && serves(e.Object), routes)
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, routes queue) {
			moved := !slices.Equal(e.ObjectOld.(*corev1.Pod).Status.PodIPs, e.ObjectNew.(*corev1.Pod).Status.PodIPs)
			toldToStop := e.ObjectOld.GetDeletionTimestamp() == nil && e.ObjectNew.GetDeletionTimestamp() != nil
			enqueueAllIf(ctx, serves(e.ObjectOld) != serves(e.ObjectNew) || (moved || toldToStop) && serves(e.ObjectNew), routes)
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, routes queue) {
			enqueueAllIf(ctx, serves(e.Object), routes)
		},
	}
}
