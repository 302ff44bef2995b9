package standard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	pollInterval = 250 * time.Millisecond
	maxListed    = 500
)

var scheme = sync.OnceValue(kube.Scheme)

// cluster is Kubernetes, as the flow's service account.
type cluster struct {
	client.WithWatch
	namespace string
}

// connector keeps a node's client.
type connector struct {
	node  *component.Node
	mu    sync.Mutex
	known *cluster
}

func (c *connector) connect() (*cluster, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		config, namespace, err := c.node.Cluster()
		if err != nil {
			return nil, err
		}
		api, err := client.NewWithWatch(config, client.Options{Scheme: scheme()})
		if err != nil {
			return nil, err
		}
		c.known = &cluster{api, namespace}
	}
	return c.known, nil
}

// onCluster is transform for a node that talks to Kubernetes.
func onCluster[In, Out component.Message](n *component.Node, act func(context.Context, *cluster, In) (Out, error)) {
	access := &connector{node: n}
	transform(n, "request", "result", func(ctx context.Context, in In) (out Out, err error) {
		api, err := access.connect()
		if err == nil {
			out, err = act(ctx, api, in)
		}
		return out, classifyKube(err)
	})
}

func classifyKube(err error) error {
	reason := string(apierrors.ReasonForError(err))
	_, timedOut := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	switch {
	case apierrors.IsForbidden(err):
		return component.Coded(reason, fmt.Errorf("%w; give that right to the account in the flow's spec.serviceAccountName", err))
	case timedOut, apierrors.IsConflict(
		err,
	), apierrors.IsTooManyRequests(
		err,
	), apierrors.IsInternalError(err), apierrors.IsServiceUnavailable(err), apierrors.IsServerTimeout(err):
		return component.Retryable(component.Coded(cmp.Or(reason, "Unreachable"), err))
	case reason != "":
		return component.Coded(reason, err)
	}
	return err
}

type kind struct {
	APIVersion string `json:"apiVersion" default:"dormouse.dev/v1alpha1"`
	Kind       string `json:"kind" required:"true"`
	Namespace  string `json:"namespace" description:"Defaults to the flow's."`
}

func (k kind) object(api *cluster, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(k.APIVersion)
	object.SetKind(k.Kind)
	object.SetNamespace(cmp.Or(k.Namespace, api.namespace))
	object.SetName(name)
	return object
}

func (k kind) list(api *cluster, labelSelector string) (*unstructured.UnstructuredList, *client.ListOptions, error) {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion(k.APIVersion)
	list.SetKind(k.Kind + "List")
	selector, err := labels.Parse(labelSelector)
	if err != nil {
		err = invalid(fmt.Errorf("labelSelector: %w", err))
	}
	return list, &client.ListOptions{Namespace: cmp.Or(k.Namespace, api.namespace), LabelSelector: selector}, err
}

type named struct {
	carried
	kind
	Name string `json:"name" required:"true"`
}

type withObject struct {
	carried
	Object value.Value `json:"object" required:"true"`
}

func valueOf(object *unstructured.Unstructured) (value.Value, error) {
	object.SetManagedFields(nil)
	text, err := json.Marshal(object)
	if err != nil {
		return value.Value{}, err
	}
	return value.Parse(text)
}

func kubeApply(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in withObject) (_ withObject, err error) {
		object := in.Object
		metadata := in.Object.Get("metadata")
		target := kind{
			object.Get("apiVersion").Text(),
			object.Get("kind").Text(),
			metadata.Get("namespace").Text(),
		}.object(api, metadata.Get("name").Text())
		if target.GetAPIVersion() == "" || target.GetKind() == "" || target.GetName() == "" {
			return in, invalid(errors.New("object needs apiVersion, kind and metadata.name"))
		}
		owner := client.FieldOwner("dormouse-flow-" + component.InstanceOf(n).Flow())
		if err := api.Patch(
			ctx,
			target,
			client.RawPatch(types.ApplyPatchType, object.AppendJSON(nil)),
			owner,
			client.ForceOwnership,
		); err != nil {
			return in, err
		}
		in.Object, err = valueOf(target)
		return in, err
	})
	return nil
}

type getRequest struct {
	carried
	kind
	Name          string `json:"name" description:"When empty, it lists."`
	LabelSelector string `json:"labelSelector"`
}

type got struct {
	carried
	Found  bool          `json:"found"`
	Object value.Value   `json:"object"`
	Items  []value.Value `json:"items"`
}

func kubeGet(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in getRequest) (result got, err error) {
		result.carried = in.carried
		if in.Name != "" {
			result.Object, err = api.read(ctx, in.kind, in.Name)
			result.Found = !result.Object.IsNull()
			return result, err
		}
		list, options, err := in.list(api, in.LabelSelector)
		if err == nil {
			err = api.List(ctx, list, options, client.Limit(maxListed))
		}
		if list.GetContinue() != "" {
			err = fmt.Errorf("more than %d objects match; narrow labelSelector", maxListed)
		}
		result.Found = len(list.Items) > 0
		result.Items = make([]value.Value, len(list.Items))
		for i := 0; i < len(list.Items) && err == nil; i++ {
			result.Items[i], err = valueOf(&list.Items[i])
		}
		return result, err
	})
	return nil
}

// read returns null if there is no such object.
func (c *cluster) read(ctx context.Context, of kind, name string) (value.Value, error) {
	object := of.object(c, name)
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		return value.Value{}, client.IgnoreNotFound(err)
	}
	return valueOf(object)
}

type deleted struct {
	carried
	Found bool `json:"found"`
}

func kubeDelete(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in named) (deleted, error) {
		err := api.Delete(ctx, in.object(api, in.Name), client.PropagationPolicy(metav1.DeletePropagationBackground))
		return deleted{in.carried, err == nil}, client.IgnoreNotFound(err)
	})
	return nil
}

type patient struct {
	TimeoutSeconds int64 `json:"timeoutSeconds" default:"300" minimum:"1" maximum:"86400"`
}

// until polls, which needs only the right to get, and slows down as the wait goes on.
func (p patient) until(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	const slowest = 5 * time.Second
	limit := time.Duration(p.TimeoutSeconds) * time.Second
	start := time.Now()
	for {
		ok, err := done(ctx)
		if _, passing := component.Classify(classifyKube(err)); ok && err == nil || err != nil && !passing {
			return err
		}
		if time.Since(start) > limit {
			return component.Coded(component.CodeTimeout, fmt.Errorf("%s within %s; see its status, or raise timeoutSeconds", what, limit))
		}
		if err := engine.Sleep(ctx, min(max(pollInterval, time.Since(start)/20), slowest)); err != nil {
			return err
		}
	}
}

type waitRequest struct {
	named
	patient
	Condition string `json:"condition" default:"Ready" description:"A condition that must be True for the latest generation."`
	Until     string `json:"until" description:"In place of condition: an expression with no braces, in which $ is the object, or null once it is gone."`
}

func kubeWait(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in waitRequest) (withObject, error) {
		result := withObject{carried: in.carried}
		test, err := compileQuery("until", cmp.Or(in.Until, "false"))
		if err != nil {
			return result, err
		}
		err = in.until(ctx, fmt.Sprintf(
			"%s %s did not reach %s",
			in.Kind,
			in.Name,
			cmp.Or(in.Until, in.Condition),
		), func(ctx context.Context) (_ bool, err error) {
			result.Object, err = api.read(ctx, in.kind, in.Name)
			if err != nil || in.Until == "" {
				return hasCondition(result.Object, in.Condition), err
			}
			holds, err := test.Eval(result.Object)
			return holds.Truthy(), err
		})
		return result, err
	})
	return nil
}

func hasCondition(object value.Value, name string) bool {
	current := func(part value.Value) bool {
		observed := part.Get("observedGeneration")
		return observed.IsNull() || observed.Equal(object.Get("metadata", "generation"))
	}
	return current(object.Get("status")) &&
		slices.ContainsFunc(object.Get("status", "conditions").Items(), func(condition value.Value) bool {
			return condition.Get("type").Text() == name &&
				condition.Get("status").Text() == string(metav1.ConditionTrue) &&
				current(condition)
		})
}
