//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	gatewayName      = "dormouse-gateway"
	appsPerNamespace = 50
)

// fleet is a control plane with a controller and two replicas of the gateway.
type fleet struct {
	*kit.Plane
	controller *kit.Server
	gateways   []*kit.Server
}

func scale(ctx context.Context, tools *kit.Tools) (figures []figure, err error) {
	const few, many = 500, 5000
	small, err := withSleepers(ctx, tools, few, func(*fleet) error { return nil })
	if err != nil {
		return nil, err
	}
	large, err := withSleepers(ctx, tools, many, func(f *fleet) error {
		figures, err = f.costs(ctx)
		return err
	})
	return append([]figure{
		{"growth", (large / many) / (small / few), atMost(1.3)}, {"settle_500_seconds", small, nil}, {"settle_5000_seconds", large, nil},
	}, figures...), err
}

// withSleepers returns the seconds from the first create until count Applications are asleep.
func withSleepers(ctx context.Context, tools *kit.Tools, count int, then func(*fleet) error) (float64, error) {
	plane, err := kit.StartPlane(ctx, tools, true)
	if err != nil {
		return 0, err
	}
	defer plane.Stop()
	f := &fleet{Plane: plane}
	if err := f.liftProgressDeadlines(ctx); err != nil {
		return 0, err
	}
	f.controller, err = plane.StartController(ctx)
	if err != nil {
		return 0, err
	}
	f.gateways, err = f.startGateways(ctx)
	if err != nil {
		return 0, err
	}
	namespace := func(i int) string { return fmt.Sprintf("team-%d", i/appsPerNamespace) }
	for i := 0; i < count; i += appsPerNamespace {
		if err := plane.NewNamespace(ctx, namespace(i)); err != nil {
			return 0, err
		}
	}
	if err := awaitQuiet(ctx, plane); err != nil {
		return 0, err
	}
	seconds, err := timeUntilAll(ctx, plane, count, func(ctx context.Context, i int) error {
		app := newApp(namespace(i), i)
		// No pod will ever start here, so its time to start is kept short.
		app.Spec.Sleep = &v1alpha1.SleepSpec{After: "1s", HoldTimeout: "1s"}
		return plane.Create(ctx, app)
	}, goalOf(&v1alpha1.ApplicationList{}, kit.InState(v1alpha1.StateAsleep)))
	if err != nil {
		return 0, err
	}
	log.Printf("%d asleep after %.1fs", count, seconds)
	return seconds, then(f)
}

// liftProgressDeadlines lets the chart's Deployments wait for ever for their pods, which never start here.
// Kubernetes would mark them as stalled after ten minutes, and those writes would fall into the settled minute.
func (f *fleet) liftProgressDeadlines(ctx context.Context) error {
	var deployments appsv1.DeploymentList
	if err := f.List(ctx, &deployments, client.InNamespace(kit.System)); err != nil {
		return err
	}
	for _, deployment := range deployments.Items {
		patch := client.MergeFrom(deployment.DeepCopy())
		deployment.Spec.ProgressDeadlineSeconds = new(int32(math.MaxInt32))
		if err := f.Patch(ctx, &deployment, patch); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) startGateways(ctx context.Context) ([]*kit.Server, error) {
	first, firstErr := f.StartGateway(ctx, gatewayName)
	second, secondErr := f.StartGateway(ctx, gatewayName)
	return []*kit.Server{first, second}, errors.Join(firstErr, secondErr)
}

func (f *fleet) costs(ctx context.Context) ([]figure, error) {
	if err := awaitQuiet(ctx, f.Plane); err != nil {
		return nil, err
	}
	log.Print("watching a settled minute")
	idle, idleErr := writesDuring(ctx, f.Plane, waitFor(idleWatch))
	controller, controllerErr := memoryOf("controller_", f.controller, atMost(300))
	gateway, gatewayErr := memoryOf("gateway_", f.gateways[0], atMost(120))
	if err := errors.Join(idleErr, controllerErr, gatewayErr); err != nil {
		return nil, err
	}
	log.Print("rolling the gateway")
	var seconds float64
	writes, err := writesDuring(ctx, f.Plane, func() error {
		started := time.Now()
		err := f.rollGateways(ctx)
		seconds = time.Since(started).Seconds()
		return errors.Join(err, awaitQuiet(ctx, f.Plane))
	})
	return slices.Concat(controller, gateway, []figure{
		{"idle_writes", idle, atMost(0)},
		{"rollout_writes", writes, nil},
		{"rollout_seconds", seconds, nil},
	}), err
}

// rollGateways does as the Deployment does, where each new replica that turns ready lets an old one go.
// It returns when no EndpointSlice lists an old one.
func (f *fleet) rollGateways(ctx context.Context) error {
	for _, old := range f.gateways {
		if _, err := f.StartGateway(ctx, gatewayName); err != nil {
			return err
		}
		if err := f.Delete(ctx, old.Pod); err != nil {
			return err
		}
	}
	for _, old := range f.gateways {
		for {
			var listing discoveryv1.EndpointSliceList
			if err := f.List(ctx, &listing, client.HasLabels{control.ListedLabel(old.Pod.UID)}, client.Limit(1)); err != nil {
				return err
			}
			if len(listing.Items) == 0 {
				break
			}
			time.Sleep(time.Second)
		}
	}
	return nil
}
