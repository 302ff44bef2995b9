package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

const captureLength = 10 * time.Minute

type signalRequest struct {
	Node string      `json:"node"`
	Port string      `json:"port"`
	Data value.Value `json:"data"`
}

type signalState struct {
	Name     string `json:"name"`
	Finished bool   `json:"finished"`
	Run      string `json:"run,omitempty"`
	Message  string `json:"message,omitempty"`
}

func stateOf(signal *v1alpha1.FlowSignal) signalState {
	state := signalState{Name: signal.Name, Finished: signal.Finished(), Run: signal.Status.RunID}
	if ready := meta.FindStatusCondition(signal.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		state.Message = ready.Message
	}
	return state
}

func (c *caller) fire(request *http.Request, body signalRequest) (signalState, error) {
	flow, err := c.readFlow(request)
	if err != nil {
		return signalState{}, err
	}
	// The signal would wait, and fire at some later time when the flow is corrected.
	if flow.Status.RunningGeneration == 0 && len(flow.Status.Problems) > 0 {
		return signalState{}, httpError{http.StatusConflict, "this flow has problems, and has never run; correct them first"}
	}
	signal, err := c.Cluster.Signal(request.Context(), flow, body.Node, body.Port, body.Data)
	if err != nil {
		return signalState{}, err
	}
	return stateOf(signal), nil
}

func (c *caller) signal(request *http.Request) (signalState, error) {
	var signal v1alpha1.FlowSignal
	err := c.Cluster.Get(request.Context(), client.ObjectKey{
		Namespace: request.PathValue("namespace"),
		Name:      request.PathValue("signal"),
	}, &signal)
	return stateOf(&signal), err
}

// capturedUntil returns when the last FlowTracker that covers flow expires, in Unix milliseconds. It returns zero if
// there is none, or if the user may not list them.
func (c *caller) capturedUntil(ctx context.Context, flow *v1alpha1.Flow) (until int64) {
	var trackers v1alpha1.FlowTrackerList
	_ = c.Cluster.List(ctx, &trackers, client.InNamespace(flow.Namespace))
	for _, tracker := range trackers.Items {
		if tracker.Covers(flow) {
			until = max(until, tracker.Expiry().UnixMilli())
		}
	}
	return until
}

// capture makes the flow's traces keep their messages, and returns when that will end. It reuses a FlowTracker that has
// more than a minute left.
func (c *caller) capture(request *http.Request) (int64, error) {
	ctx := request.Context()
	flow, err := c.readFlow(request)
	if err != nil {
		return 0, err
	}
	if until := c.capturedUntil(ctx, flow); time.Until(time.UnixMilli(until)) > time.Minute {
		return until, nil
	}
	tracker, err := c.Cluster.Capture(ctx, flow, captureLength)
	if err != nil {
		return 0, err
	}
	return tracker.Expiry().UnixMilli(), nil
}

// runSummary is a run without its messages, which keeps the list small because pages poll it.
type runSummary struct {
	trace.Run
	Steps int `json:"steps"`
	// Edges lists the edges that the run took, in order and without duplicates.
	Edges []string `json:"edges"`
}

type runList struct {
	Runs    []runSummary    `json:"runs"`
	Printed []trace.Printed `json:"printed,omitempty"`
	// Displayed has the text of each display node.
	Displayed     map[string]string `json:"displayed,omitempty"`
	CapturedUntil int64             `json:"capturedUntil"`
	// Failure says why some or all of the runs may be missing.
	Failure *failure `json:"failure,omitempty"`
}

func (c *caller) recentRuns(ctx context.Context, flow *v1alpha1.Flow) (module.Recent, error) {
	source, err := module.RunsOf(ctx, c.Cluster.Config, c.Cluster, flow)
	if err != nil {
		return module.Recent{}, err
	}
	return source.List(ctx)
}

func (c *caller) runs(request *http.Request) (*runList, error) {
	flow, err := c.readFlow(request)
	if err != nil {
		return nil, err
	}
	recent, err := c.recentRuns(request.Context(), flow)
	list := &runList{Runs: []runSummary{}, Printed: recent.Printed, CapturedUntil: c.capturedUntil(request.Context(), flow), Failure: failureOf(err)}
	list.Displayed = c.displayed(request.Context(), flow)
	for _, run := range slices.Backward(recent.Runs) {
		summary := runSummary{Run: run, Steps: len(run.Spans), Edges: []string{}}
		for _, span := range run.Spans {
			if span.Edge != "" && !slices.Contains(summary.Edges, span.Edge) {
				summary.Edges = append(summary.Edges, span.Edge)
			}
		}
		summary.Spans = nil
		list.Runs = append(list.Runs, summary)
	}
	return list, nil
}

func (c *caller) displayed(ctx context.Context, flow *v1alpha1.Flow) map[string]string {
	if !slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.Component == "display" }) {
		return nil
	}
	texts := map[string]string{}
	for _, node := range c.nodesOf(ctx, flow) {
		if text, has := node.Status.Metadata["text"]; has && node.Spec.Component == "display" {
			texts[node.Spec.Node] = text
		}
	}
	return texts
}

func (c *caller) run(request *http.Request) (*trace.Run, error) {
	flow, err := c.readFlow(request)
	if err != nil {
		return nil, err
	}
	recent, err := c.recentRuns(request.Context(), flow)
	runs := recent.Runs
	if at := slices.IndexFunc(runs, func(run trace.Run) bool { return run.ID == request.PathValue("run") }); at >= 0 {
		return &runs[at], nil
	}
	return nil, errors.Join(httpError{
		http.StatusNotFound,
		"the module no longer has this run; it keeps the last 100 that went well, and the last 100 that failed",
	}, err)
}

// retry queues the failed steps of a durable run again, and returns how many there were.
func (c *caller) retry(request *http.Request) (int, error) {
	flow, err := c.readFlow(request)
	if err != nil {
		return 0, err
	}
	release, err := c.Cluster.WakeFlows(request.Context(), flow.Namespace, "a retry")
	if err != nil {
		return 0, err
	}
	defer release()
	source, err := module.RunsOf(request.Context(), c.Cluster.Config, c.Cluster, flow)
	if err != nil {
		return 0, err
	}
	return source.Retry(request.Context(), request.PathValue("run"))
}
