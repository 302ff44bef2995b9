//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/test/internal/kit"
)

var routePublished = goalOf(&v1alpha1.WakeRouteList{}, func(route *v1alpha1.WakeRoute) bool {
	return meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionReady)
})

func sleepingApplications() family {
	sleeping := applications
	sleeping.sleeps = true
	sleeping.writes = nil
	sleeping.build = func(namespace string, i int) v1alpha1.Sleepable {
		app := newApp(namespace, i)
		app.Spec.Sleep = &v1alpha1.SleepSpec{After: "1h"}
		return app
	}
	return sleeping
}

// routeModel is what the controller wrote for one object only because it sleeps.
type routeModel struct {
	direct *corev1.Service
	route  *v1alpha1.WakeRoute
	claim  *v1alpha1.PortClaim
	slice  *discoveryv1.EndpointSlice
}

func readRouteModel(ctx context.Context, api client.Reader, of v1alpha1.Sleepable) (*routeModel, error) {
	var route v1alpha1.WakeRoute
	if err := api.Get(ctx, client.ObjectKey{Namespace: of.GetNamespace(), Name: power.RouteName(power.RefOf(of))}, &route); err != nil {
		return nil, err
	}
	var direct corev1.Service
	if err := api.Get(ctx, client.ObjectKey{Namespace: of.GetNamespace(), Name: of.GetName() + "-direct"}, &direct); err != nil {
		return nil, err
	}
	var claims v1alpha1.PortClaimList
	if err := api.List(ctx, &claims, client.InNamespace(kit.System)); err != nil {
		return nil, err
	}
	var slices discoveryv1.EndpointSliceList
	if err := api.List(ctx, &slices, client.InNamespace(of.GetNamespace())); err != nil {
		return nil, err
	}
	if len(claims.Items) != 1 || len(slices.Items) != 1 {
		return nil, errors.New("the model does not have one PortClaim and one EndpointSlice")
	}
	return &routeModel{&direct, &route, &claims.Items[0], &slices.Items[0]}, nil
}

// writeFor creates the same four objects for owner, which is number i, and writes the route's status once.
func (m *routeModel) writeFor(ctx context.Context, api client.Client, owner v1alpha1.Sleepable, i int) error {
	direct := copyFor(owner, m.direct)
	direct.Name += "-direct"
	direct.Spec.ClusterIP = corev1.ClusterIPNone
	if err := api.Create(ctx, direct); err != nil {
		return err
	}

	route := copyFor(owner, m.route)
	route.Name = power.RouteName(power.RefOf(owner))
	route.Spec.Target = power.RefOf(owner)
	route.Spec.Service = owner.GetName()
	if err := api.Create(ctx, route); err != nil {
		return err
	}

	claim := copyFor(owner, m.claim)
	claim.Spec.GatewayPort += int32(i) + 1
	claim.Spec.Route = v1alpha1.ChildRef{Namespace: route.Namespace, Name: route.Name}
	claim.Spec.TargetUID = owner.GetUID()
	claim.Namespace = kit.System
	claim.Name = fmt.Sprintf("%s-%d", claim.Spec.Gateway, claim.Spec.GatewayPort)
	claim.OwnerReferences = nil
	if err := api.Create(ctx, claim); err != nil {
		return err
	}

	slice := copyFor(route, m.slice)
	slice.Labels[discoveryv1.LabelServiceName] = owner.GetName()
	if err := api.Create(ctx, slice); err != nil {
		return err
	}

	route.Status = *m.route.Status.DeepCopy()
	route.Status.Listeners = []v1alpha1.Listener{claim.Spec.Listener}
	return api.Status().Update(ctx, route)
}
