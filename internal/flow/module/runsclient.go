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
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// Runs is a client that reads one flow's runs from the pods of its modules, through the API server's pod proxy, and from
// what earlier pods have left behind.
type Runs struct {
	flow  *v1alpha1.Flow
	api   client.Client
	proxy rest.Interface
	key   string
	// replicas is empty while the flow sleeps. The first is the one to ask about the store.
	replicas []corev1.Pod
}

// RunsOf finds the pods of the modules that flow uses, and returns a client for them.
func RunsOf(ctx context.Context, config *rest.Config, api client.Client, flow *v1alpha1.Flow) (*Runs, error) {
	var list corev1.PodList
	if err := api.List(ctx, &list, client.InNamespace(flow.Namespace), client.HasLabels{v1alpha1.LabelFlowModule}); err != nil {
		return nil, err
	}
	isStandard := func(pod corev1.Pod) bool {
		return pods.WorkloadKey(&pod) == "Deployment/"+names.Module(v1alpha1.StandardModule)
	}
	replicas := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		runsInPod := func(node v1alpha1.Node) bool {
			return pods.WorkloadKey(&pod) == "Deployment/"+names.Module(node.ModuleName())
		}
		isUsed := slices.ContainsFunc(flow.Spec.Nodes, runsInPod) || flow.Spec.Durable && isStandard(pod)
		return !isUsed || !pods.Serving(&pod)
	})
	if !slices.ContainsFunc(replicas, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
		var standard v1alpha1.FlowModule
		err := api.Get(ctx, client.ObjectKey{Namespace: flow.Namespace, Name: v1alpha1.StandardModule}, &standard)
		if err != nil || !power.IsResting(standard.Status.State) && standard.Status.State != v1alpha1.StateWaking {
			return nil, fmt.Errorf("no module of the flow %s is running; kubectl get flow %[1]s says why", flow.Name)
		}
	}
	// For the store, prefer a pod that is not ending, and then the standard module, as another may have an older SDK.
	rank := func(pod corev1.Pod) (rank int) {
		if pod.DeletionTimestamp != nil {
			rank += 2
		}
		if !isStandard(pod) {
			rank++
		}
		return rank
	}
	slices.SortStableFunc(replicas, func(a, b corev1.Pod) int { return rank(a) - rank(b) })
	identity, err := control.LoadIdentity(ctx, api, flow.Namespace)
	if err != nil {
		return nil, fmt.Errorf("reading runs needs the right to get the Secret %s: %w",
			control.IdentitySecret, cmp.Or(errors.Unwrap(err), err))
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Runs{flow: flow, api: api, proxy: core.RESTClient(), key: accessKey(identity), replicas: replicas}, nil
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

// Recent is what a flow has done lately, oldest first.
type Recent struct {
	Runs    []trace.Run
	Printed []trace.Printed
}

// List returns the recent runs, and the runs that have waiting or failed steps in the store. If some pods cannot be reached, it
// returns the runs from the others together with the error.
func (r *Runs) List(ctx context.Context) (recent Recent, err error) {
	var parts []trace.Run
	for i := range r.replicas {
		result, askErr := r.ask(ctx, &r.replicas[i], http.MethodGet, "flows", r.flow.Name, "runs")
		parts = append(parts, result.Runs...)
		recent.Printed = append(recent.Printed, result.Printed...)
		// A pod that is ending stops answering only once its runs are in the Secret, which is read after this.
		if r.replicas[i].DeletionTimestamp == nil {
			err = errors.Join(err, askErr)
		}
	}
	slices.SortStableFunc(recent.Printed, func(a, b trace.Printed) int { return a.Time.Compare(b.Time) })
	steps, askedStore, storeErr := r.storedSteps(ctx)

	past, pastErr := readPastFlow(ctx, r.api, r.flow)
	live := len(parts)
	for _, part := range past.Traces {
		isSame := func(other trace.Run) bool { return other.ID == part.ID && other.Start.Equal(part.Start) }
		if !slices.ContainsFunc(parts[:live], isSame) {
			parts = append(parts, part)
		}
	}
	if r.flow.Spec.Durable && !askedStore {
		steps = past.Steps
		if past.StepsError != "" {
			storeErr = errors.New(past.StepsError)
		}
	}
	recent.Runs = trace.Merge(append(parts, steps...))
	if storeErr != nil {
		trace.Doubt(recent.Runs)
	}
	return recent, errors.Join(err, storeErr, pastErr)
}

// storedSteps asks a replica for the steps of a durable flow. asked is false if there is none to ask.
func (r *Runs) storedSteps(ctx context.Context) (steps []trace.Run, asked bool, err error) {
	if !r.flow.Spec.Durable || len(r.replicas) == 0 {
		return nil, false, nil
	}
	stored, err := r.ask(ctx, &r.replicas[0], http.MethodGet, "failed", string(restore.ID(r.flow)))
	if err != nil && r.replicas[0].DeletionTimestamp != nil {
		return nil, false, nil
	}
	return stored.Runs, true, err
}

// Retry requeues the failed steps of a durable run, and returns how many there were. The flow must be awake.
func (r *Runs) Retry(ctx context.Context, run string) (int, error) {
	if len(r.replicas) == 0 {
		return 0, errors.New("the flow is asleep; run: dormouse wake flowmodule/standard")
	}
	result, err := r.ask(ctx, &r.replicas[0], http.MethodPost, "failed", string(restore.ID(r.flow)), run, "retry")
	return result.Retried, err
}
