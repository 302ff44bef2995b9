//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/kit"
)

const (
	convergeApps   = 500
	convergeRounds = 3
)

func hasChildren(app *v1alpha1.Application) bool {
	return app.Status.ObservedGeneration == app.Generation && app.Status.DeploymentRef != nil && app.Status.ServiceRef != nil
}

// converge gives each run a control plane of its own. Both timings include creating the Applications.
func converge(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	var floors, ours []float64
	var rest []figure
	for round := range convergeRounds {
		if err := withConvergePlane(ctx, tools, func(plane *kit.Plane, controller *kit.Server) error {
			seconds, err := convergeFloor(ctx, plane, controller)
			floors = append(floors, seconds)
			return err
		}); err != nil {
			return nil, err
		}
		if err := withConvergePlane(ctx, tools, func(plane *kit.Plane, controller *kit.Server) error {
			writes, err := writesDuring(ctx, plane, func() error {
				seconds, err := timeUntilAll(ctx, plane, convergeApps, func(ctx context.Context, i int) error { return plane.Create(ctx, newApp("bench", i)) }, hasChildren)
				ours = append(ours, seconds)
				return errors.Join(err, awaitQuiet(ctx, plane))
			})
			if err != nil || round < convergeRounds-1 {
				return err
			}
			rest, err = convergedCosts(ctx, plane, controller)
			rest = append([]figure{{"writes_per_object", (writes - convergeApps) / convergeApps, atMost(4)}}, rest...)
			return err
		}); err != nil {
			return nil, err
		}
		log.Printf("round %d: floor %.2fs, controller %.2fs", round+1, floors[round], ours[round])
	}
	return append([]figure{
		{"ratio", median(ours) / median(floors), atMost(1.3)}, {"seconds", median(ours), nil}, {"floor_seconds", median(floors), nil},
	}, rest...), nil
}

// withConvergePlane warms the API server and the controller up with one Application, outside the timing.
func withConvergePlane(ctx context.Context, tools *kit.Tools, run func(*kit.Plane, *kit.Server) error) error {
	plane, err := kit.StartPlane(ctx, tools, false)
	if err != nil {
		return err
	}
	defer plane.Stop()
	controller, err := plane.StartController(ctx)
	if err != nil {
		return err
	}
	model := newApp("model", 0)
	if err := errors.Join(plane.NewNamespace(ctx, "bench"), plane.NewNamespace(ctx, "model"), plane.Create(ctx, model)); err != nil {
		return err
	}
	if _, err := plane.AwaitApp(ctx, client.ObjectKeyFromObject(model), time.Minute, hasChildren); err != nil {
		return err
	}
	// The API server delays creates for the first seconds of a CRD's life.
	time.Sleep(5 * time.Second)
	return run(plane, controller)
}

// convergeFloor stops the controller, and makes copies of what it made for the model with plain creates.
// It uses the controller's account, which the admission policies pass without work.
func convergeFloor(ctx context.Context, plane *kit.Plane, controller *kit.Server) (float64, error) {
	controller.Stop()
	kubeconfig, err := plane.KubeconfigOf(ctx, "dormouse-controller")
	if err != nil {
		return 0, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return 0, err
	}
	config.QPS = -1
	plain, err := kit.NewClient(config)
	if err != nil {
		return 0, err
	}
	var model v1alpha1.Application
	var deployment appsv1.Deployment
	var service corev1.Service
	key := client.ObjectKeyFromObject(newApp("model", 0))
	if err := errors.Join(plane.Get(ctx, key, &model), plain.Get(ctx, key, &deployment), plain.Get(ctx, key, &service)); err != nil {
		return 0, err
	}
	service.Spec.ClusterIP, service.Spec.ClusterIPs = "", nil

	return timeUntilAll(ctx, plane, convergeApps, func(ctx context.Context, i int) error {
		app := newApp("bench", i)
		if err := plane.Create(ctx, app); err != nil {
			return err
		}
		meta := metav1.ObjectMeta{
			Namespace: app.Namespace, Name: app.Name, Labels: deployment.Labels, Annotations: deployment.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(app, v1alpha1.GroupVersion.WithKind("Application"))},
		}
		app.Status = *model.Status.DeepCopy()
		return errors.Join(
			plain.Create(ctx, (&appsv1.Deployment{ObjectMeta: meta, Spec: deployment.Spec}).DeepCopy()),
			plain.Create(ctx, (&corev1.Service{ObjectMeta: meta, Spec: service.Spec}).DeepCopy()),
			plain.Status().Update(ctx, app),
		)
	}, hasChildren)
}

func convergedCosts(ctx context.Context, plane *kit.Plane, controller *kit.Server) ([]figure, error) {
	log.Print("watching a settled minute")
	idle, err := writesDuring(ctx, plane, waitFor(idleWatch))
	if err != nil {
		return nil, err
	}
	memory, err := memoryOf("", controller, atMost(65))
	if err != nil {
		return nil, err
	}
	restart, err := writesDuring(ctx, plane, func() error {
		controller.Stop()
		if controller, err = plane.StartController(ctx); err != nil {
			return err
		}
		return errors.Join(kit.Eventually(ctx, time.Minute, func() error {
			exposition, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, controller.MetricsURL())
			if passes := kit.Sum(exposition, "controller_runtime_reconcile_total", `controller="application"`); passes < convergeApps {
				return errors.Join(err, fmt.Errorf("only %g Applications have been reconciled", passes))
			}
			return nil
		}), awaitQuiet(ctx, plane))
	})
	return append([]figure{{"idle_writes", idle, atMost(0)}, {"restart_writes", restart, atMost(0)}}, memory...), err
}
