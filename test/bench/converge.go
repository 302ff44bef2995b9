//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	convergeCount  = 500
	convergeRounds = 5
)

// family is a kind whose convergence is measured.
type family struct {
	// values install it, and prepare readies a namespace for it. Either may be nil.
	values  []string
	prepare func(*kit.Access, context.Context, string) error
	list    client.ObjectList
	build   func(namespace string, i int) v1alpha1.Sleepable
	// done is true once an object's status says that it has its children.
	done func(v1alpha1.Sleepable) bool
	// models reads the children of one that is done, and copyStatus gives another its status.
	models     func(ctx context.Context, api client.Reader, of v1alpha1.Sleepable) ([]client.Object, error)
	copyStatus func(to, from v1alpha1.Sleepable)
	memory     *target
}

var applications = family{
	list: &v1alpha1.ApplicationList{}, memory: atMost(65),
	build: func(namespace string, i int) v1alpha1.Sleepable { return newApp(namespace, i) },
	done: func(app v1alpha1.Sleepable) bool {
		status := app.(*v1alpha1.Application).Status
		return status.DeploymentRef != nil && status.ServiceRef != nil
	},
	models: func(ctx context.Context, api client.Reader, app v1alpha1.Sleepable) ([]client.Object, error) {
		key := client.ObjectKeyFromObject(app)
		deployment := &appsv1.Deployment{}
		service := &corev1.Service{}
		return []client.Object{deployment, service}, errors.Join(api.Get(ctx, key, deployment), api.Get(ctx, key, service))
	},
	copyStatus: func(to, from v1alpha1.Sleepable) {
		to.(*v1alpha1.Application).Status = *from.(*v1alpha1.Application).Status.DeepCopy()
	},
}

// converge gives each run a control plane of its own. Both timings include creating the objects.
func (f family) converge(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	var rest []figure
	rounds := 0
	samples, err := alternate(convergeRounds, true, false, func(ours bool) (seconds float64, err error) {
		plane, err := kit.StartPlane(ctx, tools, false, f.values...)
		if err != nil {
			return 0, err
		}
		defer plane.Stop()
		controller, model, err := f.warmUp(ctx, plane)
		if err != nil {
			return 0, err
		}
		if !ours {
			controller.Stop()
			return f.floor(ctx, plane, model)
		}
		writes, err := writesDuring(ctx, plane, func() error {
			seconds, err = timeUntilAll(ctx, plane, f.list, convergeCount, func(ctx context.Context, i int) error {
				return plane.Create(ctx, f.build("bench", i))
			}, f.done)
			return errors.Join(err, awaitQuiet(ctx, plane))
		})
		rounds++
		if err == nil && rounds == convergeRounds {
			rest, err = f.costs(ctx, plane, controller)
			rest = append([]figure{{"writes_per_object", (writes - convergeCount) / convergeCount, atMost(4)}}, rest...)
		}
		return seconds, err
	})
	if err != nil {
		return nil, err
	}
	log.Printf("seconds: controller %.2f, floor %.2f", samples[0], samples[1])
	ours := median(samples[0])
	floor := median(samples[1])
	return append([]figure{{"ratio", ours / floor, atMost(1.3)}, {"seconds", ours, nil}, {"floor_seconds", floor, nil}}, rest...), nil
}

// warmUp takes the API server and the controller through one object, outside the timing.
func (f family) warmUp(ctx context.Context, plane *kit.Plane) (controller *kit.Server, model v1alpha1.Sleepable, err error) {
	controller, err = plane.StartController(ctx)
	for _, namespace := range []string{"bench", "model"} {
		err = errors.Join(err, plane.NewNamespace(ctx, namespace))
		if f.prepare != nil {
			err = errors.Join(err, f.prepare(plane.Access, ctx, namespace))
		}
	}
	if err != nil {
		return nil, nil, err
	}
	// The API server delays creates for the first seconds of a CRD's life.
	time.Sleep(5 * time.Second)
	model = f.build("model", 0)
	if _, err := timeUntilAll(ctx, plane, f.list, 1, func(ctx context.Context, _ int) error {
		return plane.Create(ctx, model)
	}, f.done); err != nil {
		return nil, nil, err
	}
	// What is still written for the model must not be counted.
	return controller, model, errors.Join(awaitQuiet(ctx, plane), plane.Get(ctx, client.ObjectKeyFromObject(model), model))
}

// floor makes copies of what the controller made for the model, with plain creates.
// It uses the controller's account, which the admission policies pass without work.
func (f family) floor(ctx context.Context, plane *kit.Plane, model v1alpha1.Sleepable) (float64, error) {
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
	models, err := f.models(ctx, plain, model)
	if err != nil {
		return 0, err
	}
	return timeUntilAll(ctx, plane, f.list, convergeCount, func(ctx context.Context, i int) error {
		owner := f.build("bench", i)
		if err := plane.Create(ctx, owner); err != nil {
			return err
		}
		for _, child := range models {
			if err := plain.Create(ctx, copyFor(owner, child)); err != nil {
				return err
			}
		}
		f.copyStatus(owner, model)
		return plain.Status().Update(ctx, owner)
	}, f.done)
}

func copyFor(owner, model client.Object) client.Object {
	child := model.DeepCopyObject().(client.Object)
	child.SetNamespace(owner.GetNamespace())
	child.SetName(owner.GetName())
	child.SetUID("")
	child.SetResourceVersion("")
	child.SetManagedFields(nil)
	child.SetOwnerReferences([]metav1.OwnerReference{
		*metav1.NewControllerRef(owner, v1alpha1.GroupVersion.WithKind(children.KindOf(owner))),
	})
	if service, ok := child.(*corev1.Service); ok {
		service.Spec.ClusterIP = ""
		service.Spec.ClusterIPs = nil
	}
	return child
}

func (f family) costs(ctx context.Context, plane *kit.Plane, controller *kit.Server) ([]figure, error) {
	log.Print("watching a settled minute")
	idle, err := writesDuring(ctx, plane, waitFor(idleWatch))
	if err != nil {
		return nil, err
	}
	memory, err := memoryOf("", controller, f.memory)
	if err != nil {
		return nil, err
	}
	restart, err := writesDuring(ctx, plane, func() error {
		controller.Stop()
		controller, err = plane.StartController(ctx)
		if err != nil {
			return err
		}
		label := fmt.Sprintf("controller=%q", strings.ToLower(children.KindOf(f.build("", 0))))
		return errors.Join(kit.Eventually(ctx, time.Minute, func() error {
			exposition, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, controller.MetricsURL())
			if passes := kit.Sum(exposition, "controller_runtime_reconcile_total", label); passes < convergeCount {
				return errors.Join(err, fmt.Errorf("only %g objects have been reconciled", passes))
			}
			return nil
		}), awaitQuiet(ctx, plane))
	})
	return append([]figure{{"idle_writes", idle, atMost(0)}, {"restart_writes", restart, atMost(0)}}, memory...), err
}
