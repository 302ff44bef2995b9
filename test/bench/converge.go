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
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/test/internal/kit"
)

const convergeCount = 500

// family is a kind whose convergence is measured.
type family struct {
	// values install it, and prepare readies a namespace for it. Either may be nil.
	values  []string
	prepare func(*kit.Access, context.Context, string) error
	build   func(namespace string, i int) v1alpha1.Sleepable
	// done is reached once an object's status says that it has its children.
	done goal
	// sleeps is true if each object also has a WakeRoute, which a gateway must publish.
	sleeps bool
	// models reads the children of one that is done, and copyStatus gives another its status.
	models     func(ctx context.Context, api client.Reader, of v1alpha1.Sleepable) ([]client.Object, error)
	copyStatus func(to, from v1alpha1.Sleepable)
	// memory and writes bound the controller's memory, and its writes for each object. Either may be nil.
	memory, writes *target
}

var applications = family{
	memory: atMost(40),
	writes: atMost(4),
	build:  func(namespace string, i int) v1alpha1.Sleepable { return newApp(namespace, i) },
	done: goalOf(&v1alpha1.ApplicationList{}, func(app *v1alpha1.Application) bool {
		ready := meta.FindStatusCondition(app.Status.Conditions, v1alpha1.ConditionReady)
		return app.Status.DeploymentRef != nil && app.Status.ServiceRef != nil && ready.Reason != v1alpha1.ReasonAddressPending
	}),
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

// converge measures Applications with sleep off, and then with sleep on.
func converge(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	figures, err := applications.converge(ctx, tools)
	if err != nil {
		return nil, err
	}
	sleeping, err := sleepingApplications().converge(ctx, tools)
	for _, one := range sleeping {
		one.key = "sleeping_" + one.key
		figures = append(figures, one)
	}
	return figures, err
}

func (f family) goals() []goal {
	if f.sleeps {
		return []goal{f.done, routePublished}
	}
	return []goal{f.done}
}

// converge gives each run a control plane of its own. Both timings include creating the objects.
func (f family) converge(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	var costs []figure
	rounds := 0
	samples, err := alternate(*roundCount, true, false, func(ours bool) (seconds float64, err error) {
		plane, err := kit.StartPlane(ctx, tools, false, f.values...)
		if err != nil {
			return 0, err
		}
		defer plane.Stop()
		servers, err := f.startServers(ctx, plane)
		if err != nil {
			return 0, err
		}
		model, err := f.warmUp(ctx, plane)
		if err != nil {
			return 0, err
		}
		if !ours {
			for _, server := range servers {
				server.Stop()
			}
			return f.floor(ctx, plane, model)
		}

		writes, err := writesDuring(ctx, plane, func() error {
			create := func(ctx context.Context, i int) error { return plane.Create(ctx, f.build("bench", i)) }
			seconds, err = timeUntilAll(ctx, plane, convergeCount, create, f.goals()...)
			if err != nil {
				return err
			}
			return awaitQuiet(ctx, plane)
		})
		rounds++
		if err == nil && rounds == *roundCount {
			costs, err = f.costs(ctx, plane, servers[0])
			costs = append(costs, figure{"writes_per_object", (writes - convergeCount) / convergeCount, f.writes})
		}
		return seconds, err
	})
	if err != nil {
		return nil, err
	}
	log.Printf("seconds: controller %.2f, floor %.2f", samples[0], samples[1])
	ours := median(samples[0])
	floor := median(samples[1])
	return append([]figure{{"ratio", ours / floor, atMost(1.3)}, {"seconds", ours, nil}, {"floor_seconds", floor, nil}}, costs...), nil
}

// startServers returns the controller, and then the gateway if the family needs one.
func (f family) startServers(ctx context.Context, plane *kit.Plane) ([]*kit.Server, error) {
	controller, err := plane.StartController(ctx)
	if err != nil || !f.sleeps {
		return []*kit.Server{controller}, err
	}
	gateway, err := plane.StartGateway(ctx, gatewayName)
	return []*kit.Server{controller, gateway}, err
}

// warmUp takes the API server and the controller through one object, outside the timing.
func (f family) warmUp(ctx context.Context, plane *kit.Plane) (model v1alpha1.Sleepable, err error) {
	for _, namespace := range []string{"bench", "model"} {
		if err := plane.NewNamespace(ctx, namespace); err != nil {
			return nil, err
		}
		if f.prepare == nil {
			continue
		}
		if err := f.prepare(plane.Access, ctx, namespace); err != nil {
			return nil, err
		}
	}
	// The API server delays creates for the first seconds of a CRD's life.
	time.Sleep(5 * time.Second)
	model = f.build("model", 0)
	create := func(ctx context.Context, _ int) error { return plane.Create(ctx, model) }
	if _, err := timeUntilAll(ctx, plane, 1, create, f.goals()...); err != nil {
		return nil, err
	}
	// What is still written for the model must not be counted.
	if err := awaitQuiet(ctx, plane); err != nil {
		return nil, err
	}
	return model, plane.Get(ctx, client.ObjectKeyFromObject(model), model)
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
	var route *routeModel
	if f.sleeps {
		route, err = readRouteModel(ctx, plain, model)
		if err != nil {
			return 0, err
		}
	}

	return timeUntilAll(ctx, plane, convergeCount, func(ctx context.Context, i int) error {
		owner := f.build("bench", i)
		if err := plane.Create(ctx, owner); err != nil {
			return err
		}
		for _, child := range models {
			if err := plain.Create(ctx, copyFor(owner, child)); err != nil {
				return err
			}
		}
		if route != nil {
			if err := route.writeFor(ctx, plain, owner, i); err != nil {
				return err
			}
		}
		f.copyStatus(owner, model)
		return plain.Status().Update(ctx, owner)
	}, f.goals()...)
}

// copyFor returns a copy of model that is ready to be created as a child of owner.
func copyFor[Kind client.Object](owner client.Object, model Kind) Kind {
	child := model.DeepCopyObject().(Kind)
	child.SetNamespace(owner.GetNamespace())
	child.SetName(owner.GetName())
	child.SetUID("")
	child.SetResourceVersion("")
	child.SetManagedFields(nil)
	child.SetOwnerReferences([]metav1.OwnerReference{
		*metav1.NewControllerRef(owner, v1alpha1.GroupVersion.WithKind(children.KindOf(owner))),
	})
	if service, ok := client.Object(child).(*corev1.Service); ok {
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
