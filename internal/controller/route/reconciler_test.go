package route

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// fakeIndexer adds the indexes of the real cache to a fake client.
type fakeIndexer struct{ *fake.ClientBuilder }

func (i fakeIndexer) IndexField(_ context.Context, kind client.Object, name string, keys client.IndexerFunc) error {
	i.WithIndex(kind, name, keys)
	return nil
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newReconciler returns a reconciler with two gateways of two ports each, and a fake API server that has objects.
func newReconciler(t *testing.T, objects ...client.Object) (*Reconciler, *clocktesting.FakeClock) {
	indexer := fakeIndexer{fake.NewClientBuilder().WithScheme(kube.Scheme())}
	must(t, addIndexes(t.Context(), indexer), control.IndexReplicas(t.Context(), indexer), access.Index(t.Context(), indexer))
	api := indexer.WithObjects(objects...).WithStatusSubresource(&v1alpha1.WakeRoute{}).Build()
	clock := clocktesting.NewFakeClock(time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC))
	settings := Settings{
		Namespace: "dormouse",
		Gateways:  []string{"gateway-0", "gateway-1"},
		Ports:     PortRange{First: 20000, Last: 20001},
		PortRest:  time.Minute,
	}
	return &Reconciler{
		Settings: settings,
		Client:   children.Client{Client: api, Live: api},
		Replicas: control.NewReplicas(api, settings.Namespace, nil, clock),
		Clock:    clock,
		direct:   api,
		ports:    newAllocator(settings.Ports, 3),
	}, clock
}

// childMeta returns the metadata of a child of the Application shop/name.
func childMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:   "shop",
		Name:        name,
		Annotations: map[string]string{v1alpha1.AnnotationOwner: "Application/" + name},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Application", Name: name, UID: types.UID(name), Controller: new(true)},
		},
	}
}

func newRoute(name string, ports ...int32) *v1alpha1.WakeRoute {
	route := &v1alpha1.WakeRoute{ObjectMeta: childMeta(name), Spec: v1alpha1.WakeRouteSpec{
		Target:  v1alpha1.TargetRef{Kind: "Application", Name: name},
		Service: name,
		Backend: v1alpha1.Backend{Pods: &v1alpha1.PodBackend{Labels: map[string]string{"app": name}}},
	}}
	route.UID = types.UID("route-" + name)
	for _, port := range ports {
		route.Spec.Ports = append(route.Spec.Ports, v1alpha1.RoutePort{PortPolicy: v1alpha1.PortPolicy{Port: port}, TargetPort: port})
	}
	return route
}

func newService(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: childMeta(name), Spec: corev1.ServiceSpec{
		IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
		Ports:      []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}},
	}}
}

// reconcileRoute runs one pass, and returns the reason of the route's Ready condition.
func reconcileRoute(t *testing.T, r *Reconciler, route *v1alpha1.WakeRoute) string {
	t.Helper()
	_, err := r.Reconcile(t.Context(), route)
	must(t, err)
	if ready := meta.FindStatusCondition(route.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		return ready.Reason
	}
	return ""
}

func exists(t *testing.T, r *Reconciler, object client.Object) bool {
	t.Helper()
	err := r.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object)
	must(t, client.IgnoreNotFound(err))
	return err == nil
}

func TestRoutesFillTheGatewaysUpToTheNamespaceLimit(t *testing.T) {
	first := newRoute("first", 80)
	second := newRoute("second", 80, 443)
	third := newRoute("third", 80)
	r, _ := newReconciler(t, first, second, third)
	// The second round must find the claims of the first.
	for range 2 {
		got := []string{reconcileRoute(t, r, first), reconcileRoute(t, r, second), reconcileRoute(t, r, third)}
		want := []string{v1alpha1.ReasonGatewayUnavailable, v1alpha1.ReasonGatewayUnavailable, v1alpha1.ReasonPortsExhausted}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
	}
	// The first gateway has one port left, but all ports of a route must be on one gateway.
	if first.Status.Gateway.Name != "gateway-0" || second.Status.Gateway.Name != "gateway-1" {
		t.Errorf("the gateways are %s and %s", first.Status.Gateway.Name, second.Status.Gateway.Name)
	}
	var claims v1alpha1.PortClaimList
	must(t, r.Client.List(t.Context(), &claims))
	if len(claims.Items) != 3 {
		t.Errorf("there are %d PortClaims, want 3", len(claims.Items))
	}
}

func TestAReleasedPortRestsBeforeItsClaimIsDeleted(t *testing.T) {
	route := newRoute("web", 80)
	r, clock := newReconciler(t, route)
	reconcileRoute(t, r, route)
	claim := &v1alpha1.PortClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "dormouse", Name: "gateway-0-20000"}}
	wantWait := func(want time.Duration) {
		t.Helper()
		if !exists(t, r, claim) {
			t.Fatal("the claim was deleted too early")
		}
		result, err := claimReconciler{r}.Reconcile(t.Context(), claim)
		if err != nil || result.RequeueAfter != want {
			t.Fatalf("it requeues after %s, want %s; error: %v", result.RequeueAfter, want, err)
		}
	}
	wantWait(0)
	must(t, r.Client.Delete(t.Context(), route))
	wantWait(time.Minute)
	clock.Step(59 * time.Second)
	wantWait(time.Second)
	clock.Step(time.Second)
	wantWait(0)
	if exists(t, r, claim) {
		t.Error("the claim is still there")
	}
}

func TestOnlyTheTargetsOwnServiceLeadsToTheGateway(t *testing.T) {
	for name, owned := range map[string]bool{"owned": true, "unowned": false} {
		t.Run(name, func(t *testing.T) {
			route := newRoute("web", 80)
			service := newService("web")
			if !owned {
				service.OwnerReferences = nil
			}
			stale := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop",
				Name:      "web-abcde",
				Labels:    map[string]string{discoveryv1.LabelServiceName: "web", discoveryv1.LabelManagedBy: kubernetesSliceManagers[0]},
			}}
			r, _ := newReconciler(t, route, service, stale)
			reconcileRoute(t, r, route)

			// A route that is already published does not ask the replicas whether they listen, so nothing is dialled.
			route.Status.Conditions[0].Status = metav1.ConditionTrue
			must(t, r.Client.Create(t.Context(), newReplica("ready", "192.0.2.1", corev1.ConditionTrue)))
			must(t, r.Client.Create(t.Context(), newReplica("starting", "192.0.2.2", corev1.ConditionFalse)))
			if reason := reconcileRoute(t, r, route); reason != v1alpha1.ReasonPublished {
				t.Fatalf("the route is %s", reason)
			}

			slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-gateway-ipv4"}}
			hasOurs := exists(t, r, slice)
			hasStale := exists(t, r, stale)
			if hasOurs != owned || hasStale == owned {
				t.Fatalf("our slice exists: %t; Kubernetes' slice exists: %t", hasOurs, hasStale)
			}
			if !owned {
				return
			}
			ports := []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(20000)), Protocol: new(corev1.ProtocolTCP)}}
			if diff := cmp.Diff(ports, slice.Ports); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if len(slice.Endpoints) != 1 || slice.Endpoints[0].Addresses[0] != "192.0.2.1" {
				t.Errorf("the endpoints are %v, want only the ready replica", slice.Endpoints)
			}
		})
	}
}

func newReplica(name, ip string, ready corev1.ConditionStatus) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "dormouse", Name: name, UID: types.UID(name), Labels: replicasOf("gateway-0")},
		Status: corev1.PodStatus{
			PodIP:      ip,
			PodIPs:     []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
		},
	}
}

func TestAnOrphanedServiceGetsItsSelectorBack(t *testing.T) {
	route := newRoute("web", 80)
	route.OwnerReferences = nil
	route.Status.Listeners = []v1alpha1.Listener{{Port: 80, GatewayPort: 20000}}
	service := newService("web")
	service.OwnerReferences = nil
	r, _ := newReconciler(t, route, service)
	reconcileRoute(t, r, route)

	if exists(t, r, route) {
		t.Error("the route is still there")
	}
	if !exists(t, r, service) || service.Spec.Selector["app"] != "web" {
		t.Errorf("the Service's selector is %v", service.Spec.Selector)
	}
}

func TestATunnelIsDeletedWhenItExpires(t *testing.T) {
	r, clock := newReconciler(t)
	tunnel := &v1alpha1.Tunnel{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	must(t, r.Client.Create(t.Context(), tunnel))
	tunnel.CreationTimestamp = metav1.NewTime(clock.Now())
	for _, wantExists := range []bool{true, false} {
		result, err := tunnelReconciler{r}.Reconcile(t.Context(), tunnel)
		must(t, err)
		if exists(t, r, tunnel.DeepCopy()) != wantExists {
			t.Fatalf("after %s, want the Tunnel to exist: %t", clock.Since(tunnel.CreationTimestamp.Time), wantExists)
		}
		clock.Step(result.RequeueAfter)
	}
}

func TestAFreedPortIsReusedLast(t *testing.T) {
	ports := newAllocator(PortRange{First: 20000, Last: 20002}, 10)
	gateways := []string{"gateway-0"}
	_, first, err := ports.reserve("shop", gateways, 1)
	must(t, err)
	ports.set("gateway-0", "", first...)

	_, got, err := ports.reserve("shop", gateways, 3)
	must(t, err)
	if diff := cmp.Diff([]int32{20001, 20002, 20000}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if _, _, err := ports.reserve("other", gateways, 1); !errors.Is(err, errRangeFull) {
		t.Errorf("with no port left, the error is %v", err)
	}
}

func TestPortRangeRejectsBadInput(t *testing.T) {
	var ports PortRange
	must(t, ports.Set("10000-32767"))
	for _, text := range []string{"", "20000", "9999-20000", "20000-32768", "20001-20000", "a-b"} {
		if err := ports.Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
