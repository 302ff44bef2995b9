package console

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/flow/value"
)

// draft is an edited spec, with the UID and generation of the Flow that the edit started from. A new Flow has neither.
// Conflicts are detected by generation, because the resourceVersion also changes on status updates.
type draft struct {
	UID        types.UID         `json:"uid,omitempty"`
	Generation int64             `json:"generation,omitempty"`
	Spec       v1alpha1.FlowSpec `json:"spec"`
}

type storedFlow struct {
	draft
	Status v1alpha1.FlowStatus `json:"status"`
	// Ports has the ports of the nodes that run outside the standard module, as their modules report them.
	Ports map[string][]v1alpha1.FlowPort `json:"ports"`
	// ClusterProblems are those that checkFlow cannot find, such as a missing Secret.
	ClusterProblems []v1alpha1.FlowProblem `json:"clusterProblems,omitempty"`
}

func (c *caller) readFlow(request *http.Request) (*v1alpha1.Flow, error) {
	flow := &v1alpha1.Flow{}
	return flow, c.Cluster.Get(request.Context(), keyOf(request), flow)
}

func (c *caller) flow(request *http.Request) (*storedFlow, error) {
	flow, err := c.readFlow(request)
	if err != nil {
		return nil, err
	}
	stored := &storedFlow{draft: draft{flow.UID, flow.Generation, flow.Spec}, Status: flow.Status, Ports: map[string][]v1alpha1.FlowPort{}}
	if flow.Status.ObservedGeneration == flow.Generation && len(flow.Status.Problems) > 0 {
		_, evident := standard.Catalog().Inspect(flow)
		isEvident := func(problem v1alpha1.FlowProblem) bool { return slices.Contains(evident, problem) }
		stored.ClusterProblems = slices.DeleteFunc(slices.Clone(flow.Status.Problems), isEvident)
	}
	if slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.ModuleName() != v1alpha1.StandardModule }) {
		// If the list fails, the page falls back to the ports that each component has by default.
		for _, node := range c.nodesOf(request.Context(), flow) {
			if node.Spec.Module != v1alpha1.StandardModule {
				stored.Ports[node.Spec.Node] = node.Status.Ports
			}
		}
	}
	return stored, nil
}

// nodesOf returns none if they cannot be listed.
func (c *caller) nodesOf(ctx context.Context, flow *v1alpha1.Flow) []v1alpha1.FlowNode {
	var nodes v1alpha1.FlowNodeList
	_ = c.Cluster.List(ctx, &nodes, client.InNamespace(flow.Namespace), client.MatchingLabels{v1alpha1.LabelFlow: flow.Name})
	return nodes.Items
}

// saveFlow creates the Flow, or updates only its spec. It fails with 409 if the spec has changed since the edit
// started.
func (c *caller) saveFlow(request *http.Request, edit draft) (saved draft, _ error) {
	ctx := request.Context()
	key := keyOf(request)
	flow := &v1alpha1.Flow{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: edit.Spec}
	if err := checkIntegers(&edit.Spec); err != nil {
		return edit, err
	}
	if edit.UID == "" {
		err := c.Cluster.Create(ctx, flow)
		if apierrors.IsAlreadyExists(err) {
			err = httpError{http.StatusConflict, "there is already a flow called " + key.Name + "; choose another name with Save as"}
		}
		return draft{flow.UID, flow.Generation, flow.Spec}, err
	}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		flow, err = c.readFlow(request)
		if err != nil {
			return err
		}
		if flow.UID != edit.UID || flow.Generation != edit.Generation {
			return httpError{http.StatusConflict, "someone else has changed this flow since you began to edit it; nothing was saved"}
		}
		flow.Spec = edit.Spec
		return c.Cluster.Update(ctx, flow)
	})
	return draft{flow.UID, flow.Generation, flow.Spec}, err
}

// checkIntegers refuses an integer that the API server would round.
func checkIntegers(spec *v1alpha1.FlowSpec) error {
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	whole, err := value.Parse(text)
	whole.Rewrite(func(part value.Value) value.Value {
		if n := part.BigInt(); n != nil && !n.IsInt64() {
			err = fmt.Errorf("nothing was saved, as Kubernetes would round %.40s; put it in quotes, or write {{number('DIGITS')}} on an edge", part)
		}
		return part
	})
	if err != nil {
		return httpError{http.StatusUnprocessableEntity, err.Error()}
	}
	return nil
}

type checkedFlow struct {
	Problems []v1alpha1.FlowProblem `json:"problems,omitempty"`
	// Ports has the ports that the standard module's nodes would have with the draft's settings.
	Ports map[string][]v1alpha1.FlowPort `json:"ports"`
	YAML  string                         `json:"yaml"`
}

// checkFlow checks a draft's nodes and edges as dormouse validate would. It runs no node, and does not contact the
// cluster.
func (*caller) checkFlow(request *http.Request, edit draft) (*checkedFlow, error) {
	key := keyOf(request)
	flow := &v1alpha1.Flow{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: edit.Spec}
	ports, problems := standard.Catalog().Inspect(flow)
	checked := &checkedFlow{Problems: problems, Ports: map[string][]v1alpha1.FlowPort{}}
	for node, has := range ports {
		checked.Ports[node] = module.DescribePorts(has)
	}
	var err error
	checked.YAML, err = manifestOf(flow)
	return checked, err
}

type moduleComponent struct {
	v1alpha1.FlowComponent
	Module string `json:"module"`
}

// components returns the components that the editor can offer. The standard ones come from this binary, because a
// namespace with no Flow has no standard FlowModule yet. The rest come from the namespace's other FlowModules.
func (c *caller) components(request *http.Request) (components []moduleComponent, _ error) {
	for _, component := range module.Describe(standard.Catalog().Components) {
		components = append(components, moduleComponent{component, v1alpha1.StandardModule})
	}
	var modules v1alpha1.FlowModuleList
	err := c.Cluster.List(request.Context(), &modules, client.InNamespace(request.PathValue("namespace")))
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	slices.SortFunc(modules.Items, func(a, b v1alpha1.FlowModule) int { return cmp.Compare(a.Name, b.Name) })
	for _, other := range modules.Items {
		for _, component := range other.Status.Components {
			if other.Name != v1alpha1.StandardModule {
				components = append(components, moduleComponent{component, other.Name})
			}
		}
	}
	return components, nil
}
