package module

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// Runs is a client that reads one flow's runs from the pods of its modules, through the API server's pod proxy.
type Runs struct {
	flow     *v1alpha1.Flow
	proxy    rest.Interface
	key      string
	replicas []corev1.Pod
}

// RunsOf finds the ready pods of the modules that flow uses, and returns a client for them.
func RunsOf(ctx context.Context, config *rest.Config, api client.Client, flow *v1alpha1.Flow) (*Runs, error) {
	var list corev1.PodList
	if err := api.List(ctx, &list, client.InNamespace(flow.Namespace), client.HasLabels{v1alpha1.LabelFlowModule}); err != nil {
		return nil, err
	}
	replicas := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		runsInPod := func(node v1alpha1.Node) bool {
			return pods.WorkloadKey(&pod) == "Deployment/"+names.Module(node.ModuleName())
		}
		return !pods.Ready(&pod) || pod.DeletionTimestamp != nil || !slices.ContainsFunc(flow.Spec.Nodes, runsInPod)
	})
	if len(replicas) == 0 {
		return nil, fmt.Errorf("no module of the flow %s is running; kubectl get flow %[1]s says why", flow.Name)
	}
	// The first replica is asked about the store. Prefer the standard module, as another may be built with an older SDK.
	isStandard := func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.LabelFlowModule] == v1alpha1.StandardModule }
	if at := slices.IndexFunc(replicas, isStandard); at > 0 {
		replicas[0], replicas[at] = replicas[at], replicas[0]
	}
	identity, err := control.LoadIdentity(ctx, api, flow.Namespace)
	if err != nil {
		return nil, fmt.Errorf("reading runs needs the right to get the Secret %s: %w",
			control.IdentitySecret, cmp.Or(errors.Unwrap(err), err))
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Runs{flow: flow, proxy: core.RESTClient(), key: accessKey(identity), replicas: replicas}, nil
}

func (r *Runs) ask(ctx context.Context, pod *corev1.Pod, method string, path ...string) (result runsResponse, err error) {
	body, err := r.proxy.Verb(method).
		Namespace(pod.Namespace).
		Resource("pods").
		Name("https:"+pod.Name+":"+strconv.Itoa(names.RunsPort)).
		SubResource("proxy").
		Suffix(append([]string{"v1"}, path...)...).
		SetHeader(keyHeader, r.key).
		DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &result)
	}
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	if err != nil {
		err = fmt.Errorf("asking pod %s: %w", pod.Name, err)
	}
	return result, err
}

// List returns the recent runs, and the runs that have waiting or failed steps in the store. If some pods cannot be reached, it
// returns the runs from the others together with the error.
func (r *Runs) List(ctx context.Context) (_ []trace.Run, err error) {
	var parts []trace.Run
	gather := func(result runsResponse, askErr error) {
		parts = append(parts, result.Runs...)
		err = errors.Join(err, askErr)
	}
	for i := range r.replicas {
		gather(r.ask(ctx, &r.replicas[i], http.MethodGet, "flows", r.flow.Name, "runs"))
	}
	if !r.flow.Spec.Durable {
		return trace.Merge(parts), err
	}
	stored, storeErr := r.ask(ctx, &r.replicas[0], http.MethodGet, "failed", string(restore.ID(r.flow)))
	gather(stored, storeErr)
	runs := trace.Merge(parts)
	if storeErr != nil {
		trace.Doubt(runs)
	}
	return runs, err
}

// Retry requeues the failed steps of a durable run, and returns how many there were.
func (r *Runs) Retry(ctx context.Context, run string) (int, error) {
	result, err := r.ask(ctx, &r.replicas[0], http.MethodPost, "failed", string(restore.ID(r.flow)), run, "retry")
	return result.Retried, err
}
