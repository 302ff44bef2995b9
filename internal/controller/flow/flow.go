package flow

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

type flowReconciler struct{ *Family }

// reconcile creates a FlowNode for each node, a Service and optionally an Ingress for each node that serves HTTP, and
// the namespace's standard FlowModule. It summarizes the FlowNodes' statuses, which the modules write, in the Flow's.
func (r flowReconciler) reconcile(ctx context.Context, p *driver.Pass[*v1alpha1.Flow]) error {
	flow := p.Object
	status := &flow.Status
	if flow.Spec.Durable {
		p.Report.Add(r.saveRestoreState(ctx, p.Stored, flow))
	}
	standard, err := r.ensureStandardModule(ctx, flow.Namespace)
	p.Report.Add(err)
	for _, module := range modulesOf(flow) {
		p.Report.Add(r.checkModule(ctx, flow.Namespace, module))
	}
	status.Problems = engine.Catalog{}.Check(flow)
	status.Endpoints = nil

	// The FlowNodes' problems are collected separately, and reported only if nothing else is wrong.
	var nodes health.Report
	var running []int64
	reported := 0
	for i := range flow.Spec.Nodes {
		spec := &flow.Spec.Nodes[i]
		node := buildNode(flow, spec)
		if err := p.Children.Apply(ctx, node, children.Policy{}); err != nil {
			p.Report.Add(err)
			continue
		}
		nodes.Add(nodeProblem(flow, node))
		if node.Status.FlowGeneration == flow.Generation {
			reported++
		}
		if node.Status.RunningGeneration > 0 {
			running = append(running, node.Status.RunningGeneration)
		}
		for _, problem := range node.Status.Problems {
			if node.Status.FlowGeneration == flow.Generation && !slices.Contains(status.Problems, problem) {
				status.Problems = append(status.Problems, problem)
			}
		}
		p.Report.Add(expose(ctx, p.Children, flow, spec, node.Status.ListenPort))
	}
	switch {
	case len(running) > 0:
		status.RunningGeneration = slices.Min(running)
	case len(flow.Spec.Nodes) == 0 && len(status.Problems) == 0:
		status.RunningGeneration = flow.Generation
	case reported > 0 && reported == len(flow.Spec.Nodes):
		// The modules have crashed since the last valid generation, and run none.
		status.RunningGeneration = 0
	}
	// Prune only once this generation is running. Until then, the previous one still needs its nodes' state and
	// addresses.
	if status.RunningGeneration == flow.Generation {
		p.Report.Add(p.Children.Prune(ctx, &v1alpha1.FlowNodeList{}, &corev1.ServiceList{}, &networkingv1.IngressList{}))
	}

	problem := cmp.Or(validationProblem(flow), p.Report.Worst(), nodes.Worst())
	message := health.Count(len(flow.Spec.Nodes), "node") + " running"
	if standard.Status.State == v1alpha1.StateAsleep {
		message = health.Count(len(flow.Spec.Nodes), "node") + " asleep; a request, a signal or a tick wakes them"
	}
	p.Conditions().SetReady(problem, v1alpha1.ReasonFlowRunning, message)
	status.Problems = status.Problems[:min(len(status.Problems), v1alpha1.MaxFlowProblems)]
	return nil
}

// saveRestoreState records what a durable flow needs after a restore: its origin, which identifies its steps in the
// store, and that the store had a PVC. It returns a problem while that PVC has yet to be restored.
func (r flowReconciler) saveRestoreState(ctx context.Context, stored, flow *v1alpha1.Flow) error {
	key := client.ObjectKey{Namespace: flow.Namespace, Name: names.Store}
	err := r.Client.Get(ctx, key, &corev1.PersistentVolumeClaim{}, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("PersistentVolumeClaim "+names.Store, err)
	}
	state := restore.State{Origin: restore.Origin(flow)}
	awaited := state.TrackData(flow, "PersistentVolumeClaim", names.Store, err == nil)
	if err := state.Keep(ctx, r.Client, stored, flow); err != nil {
		return err
	}
	if awaited != nil {
		return awaited
	}
	return nil
}

// modulesOf returns the names of the modules that flow uses. A durable flow always uses the standard module, which owns
// the store.
func modulesOf(flow *v1alpha1.Flow) (modules []string) {
	if flow.Spec.Durable {
		modules = append(modules, v1alpha1.StandardModule)
	}
	for i := range flow.Spec.Nodes {
		modules = append(modules, flow.Spec.Nodes[i].ModuleName())
	}
	slices.Sort(modules)
	return slices.Compact(modules)
}

// ensureStandardModule returns the namespace's standard FlowModule, and creates it if need be. Even flows that use none of
// its components need it, because it decides when they sleep.
func (r flowReconciler) ensureStandardModule(ctx context.Context, namespace string) (*v1alpha1.FlowModule, error) {
	module := &v1alpha1.FlowModule{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.StandardModule}}
	err := r.Client.Get(ctx, client.ObjectKeyFromObject(module), module, client.UnsafeDisableDeepCopy)
	if !apierrors.IsNotFound(err) {
		return module, health.Unobserved("FlowModule "+module.Name, err)
	}
	if err := r.Client.Create(ctx, module, children.FieldOwner); client.IgnoreAlreadyExists(err) != nil {
		return module, fmt.Errorf("creating the FlowModule %s: %w", module.Name, err)
	}
	return module, nil
}

// onlyPreventsSleep lists the problems of a module that do not affect the flows which it runs.
var onlyPreventsSleep = []string{v1alpha1.ReasonAddressPending, v1alpha1.ReasonGatewayUnavailable, v1alpha1.ReasonPortsExhausted}

// checkModule returns a problem unless the named FlowModule is ready, asleep, or waking without trouble.
func (r flowReconciler) checkModule(ctx context.Context, namespace, name string) error {
	module := &v1alpha1.FlowModule{}
	switch err := r.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, module, client.UnsafeDisableDeepCopy); {
	case apierrors.IsNotFound(err) && name == v1alpha1.StandardModule:
		// It has just been created.
	case apierrors.IsNotFound(err):
		return health.Stalled(v1alpha1.ReasonModuleNotFound,
			"there is no FlowModule %s in this namespace; create it, or correct the nodes that name it",
			name)
	case err != nil:
		return health.Unobserved("FlowModule "+name, err)
	}
	switch ready := meta.FindStatusCondition(module.Status.Conditions, v1alpha1.ConditionReady); {
	case power.AwakeReason(module) == v1alpha1.ReasonSuspended:
		return health.Waiting(v1alpha1.ReasonModuleNotReady, "the module %s is %s", name, module.Status.Why)
	case ready != nil && module.Status.State == v1alpha1.StateWaking && ready.Reason == v1alpha1.ReasonRollingOut:
	case ready != nil && module.Status.State == v1alpha1.StateRunning && slices.Contains(onlyPreventsSleep, ready.Reason):
	case ready == nil || ready.Reason == v1alpha1.ReasonRollingOut || ready.Reason == v1alpha1.ReasonUnused:
		return health.Waiting(v1alpha1.ReasonRollingOut, "the module %s is starting", name)
	case ready.Status != metav1.ConditionTrue:
		return health.Waiting(v1alpha1.ReasonModuleNotReady, "the module %s: %s", name, ready.Message)
	}
	return nil
}

func buildNode(flow *v1alpha1.Flow, spec *v1alpha1.Node) *v1alpha1.FlowNode {
	return &v1alpha1.FlowNode{
		ObjectMeta: metav1.ObjectMeta{Name: names.Node(flow.Name, spec.Name), Labels: map[string]string{v1alpha1.LabelFlow: flow.Name}},
		Spec:       v1alpha1.FlowNodeSpec{Flow: flow.Name, Node: spec.Name, Module: spec.ModuleName(), Component: spec.Component},
	}
}

func nodeProblem(flow *v1alpha1.Flow, node *v1alpha1.FlowNode) *health.Problem {
	switch ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil || node.Status.FlowGeneration != flow.Generation:
		return health.Waiting(v1alpha1.ReasonRollingOut, "the module %s has yet to take up node %s", node.Spec.Module, node.Spec.Node)
	case ready.Status != metav1.ConditionTrue:
		return health.Waiting(ready.Reason, "node %s: %s", node.Spec.Node, ready.Message)
	}
	return nil
}

// validationProblem summarizes status.problems, or returns nil if there are none.
func validationProblem(flow *v1alpha1.Flow) *health.Problem {
	status := &flow.Status
	if len(status.Problems) == 0 {
		return nil
	}
	message := health.ClipTo(status.Problems[0].String(), 800)
	if more := len(status.Problems) - 1; more > 0 {
		message += fmt.Sprintf(" (and %d more in status.problems)", more)
	}
	if status.RunningGeneration > 0 && status.RunningGeneration != flow.Generation {
		message += fmt.Sprintf("; generation %d still runs", status.RunningGeneration)
	}
	return health.Stalled(v1alpha1.ReasonFlowInvalid, "%s", message)
}

// expose applies the Service and Ingress of a node that listens on a port, and adds their URLs to the flow's status.
func expose(ctx context.Context, owned *children.Set, flow *v1alpha1.Flow, node *v1alpha1.Node, listenPort int32) error {
	name := children.Name(flow.Name, node.Name)
	wanted := cmp.Or(node.Expose, &v1alpha1.NodeExposure{})
	if listenPort == 0 {
		return nil
	}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Selector: replicaLabels(node.ModuleName()),
		Ports: []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: cmp.Or(wanted.Port, 80), TargetPort: intstr.FromInt32(listenPort)},
		},
	}}
	if err := owned.Apply(ctx, service, children.Policy{}); err != nil {
		return err
	}
	endpoint := v1alpha1.FlowEndpoint{
		Node: node.Name,
		URL:  "http://" + names.Address(name, flow.Namespace, int(service.Spec.Ports[0].Port)),
	}
	if wanted.Ingress == nil {
		flow.Status.Endpoints = append(flow.Status.Endpoints, endpoint)
		return nil
	}
	endpoint.ExternalURL = "http://" + wanted.Ingress.Host
	if wanted.Ingress.TLSSecretName != "" {
		endpoint.ExternalURL = "https://" + wanted.Ingress.Host
	}
	flow.Status.Endpoints = append(flow.Status.Endpoints, endpoint)
	return owned.Apply(ctx, buildIngress(name, wanted.Ingress), children.Policy{})
}

func buildIngress(name string, spec *v1alpha1.NodeIngress) *networkingv1.Ingress {
	everything := networkingv1.HTTPIngressPath{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Name: "http"}},
	}}
	ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.IngressSpec{
		IngressClassName: spec.ClassName,
		Rules: []networkingv1.IngressRule{{
			Host: spec.Host,
			IngressRuleValue: networkingv1.IngressRuleValue{
				HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{everything}},
			},
		}},
	}}
	if spec.TLSSecretName != "" {
		ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{spec.Host}, SecretName: spec.TLSSecretName}}
	}
	return ingress
}
