package standard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	pollInterval = 250 * time.Millisecond
	maxListed    = 500
)

var scheme = sync.OnceValue(kube.Scheme)

// cluster is a Kubernetes client that acts as the flow's ServiceAccount. namespace is the flow's.
type cluster struct {
	client.WithWatch
	namespace string
}

// connector creates a node's client on first use, and caches it.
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

// onCluster is like transform, for a node that calls Kubernetes. It declares the ports request and result.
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

// classifyKube gives an API error its reason as a code, and marks it as retryable if it is transient.
func classifyKube(err error) error {
	reason := string(apierrors.ReasonForError(err))
	_, timedOut := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	switch {
	case apierrors.IsForbidden(err):
		return component.Coded(reason, fmt.Errorf("%w; give that right to the account in the flow's spec.serviceAccountName", err))
	case timedOut,
		apierrors.IsConflict(err),
		apierrors.IsTooManyRequests(err),
		apierrors.IsInternalError(err),
		apierrors.IsServiceUnavailable(err),
		apierrors.IsServerTimeout(err):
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
	withContext
	kind
	Name string `json:"name" required:"true"`
}

type withObject struct {
	withContext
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
		of := kind{
			APIVersion: object.Get("apiVersion").Text(),
			Kind:       object.Get("kind").Text(),
			Namespace:  metadata.Get("namespace").Text(),
		}
		target := of.object(api, metadata.Get("name").Text())
		if target.GetAPIVersion() == "" || target.GetKind() == "" || target.GetName() == "" {
			return in, invalid(errors.New("object needs apiVersion, kind and metadata.name"))
		}
		if err := value.CheckText(object); err != nil {
			return in, invalid(err)
		}
		owner := client.FieldOwner("dormouse-flow-" + component.InstanceOf(n).Flow())
		patch := client.RawPatch(types.ApplyPatchType, object.AppendJSON(nil))
		if err := api.Patch(ctx, target, patch, owner, client.ForceOwnership); err != nil {
			return in, err
		}
		in.Object, err = valueOf(target)
		return in, err
	})
	return nil
}

type getRequest struct {
	withContext
	kind
	Name          string `json:"name" description:"When empty, it lists."`
	LabelSelector string `json:"labelSelector"`
}

type getResult struct {
	withContext
	Found  bool          `json:"found"`
	Object value.Value   `json:"object"`
	Items  []value.Value `json:"items"`
}

func kubeGet(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in getRequest) (result getResult, err error) {
		result.withContext = in.withContext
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

// read gets an object, and returns null if it does not exist.
func (c *cluster) read(ctx context.Context, of kind, name string) (value.Value, error) {
	object := of.object(c, name)
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		return value.Value{}, client.IgnoreNotFound(err)
	}
	return valueOf(object)
}

type deleted struct {
	withContext
	Found bool `json:"found"`
}

func kubeDelete(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in named) (deleted, error) {
		err := api.Delete(ctx, in.object(api, in.Name), client.PropagationPolicy(metav1.DeletePropagationBackground))
		return deleted{in.withContext, err == nil}, client.IgnoreNotFound(err)
	})
	return nil
}
