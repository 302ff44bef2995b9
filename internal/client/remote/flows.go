package remote

import (
	"context"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/power"
)

// Signal starts a run of flow by creating a FlowSignal that sends message to an input port of a node.
func (c *Cluster) Signal(ctx context.Context, flow *v1alpha1.Flow, node, port string, message value.Value) (*v1alpha1.FlowSignal, error) {
	if err := checkIntegersFit(message); err != nil {
		return nil, err
	}
	signal := &v1alpha1.FlowSignal{
		ObjectMeta: metav1.ObjectMeta{Namespace: flow.Namespace, GenerateName: flow.Name + "-", OwnerReferences: []metav1.OwnerReference{
			{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Flow", Name: flow.Name, UID: flow.UID},
		}},
		Spec: v1alpha1.FlowSignalSpec{
			Flow:             flow.Name,
			Node:             node,
			Port:             port,
			Data:             &apiextensionsv1.JSON{Raw: message.AppendJSON(nil)},
			TTLAfterFinished: "1h",
		},
	}
	return signal, c.Create(ctx, signal)
}

// checkIntegersFit fails if data contains an integer that does not fit 64 bits, which the API server would round to a
// float.
func checkIntegersFit(data value.Value) (err error) {
	data.Rewrite(func(v value.Value) value.Value {
		if whole := v.BigInt(); whole != nil && !whole.IsInt64() {
			err = fmt.Errorf("the API server would round %s, which does not fit 64 bits; quote it, and read it with number()", v)
		}
		return v
	})
	return err
}

// Capture creates a FlowTracker, so that the traces of flow include their messages for the given length of time.
func (c *Cluster) Capture(ctx context.Context, flow *v1alpha1.Flow, length time.Duration) (*v1alpha1.FlowTracker, error) {
	tracker := &v1alpha1.FlowTracker{
		ObjectMeta: metav1.ObjectMeta{Namespace: flow.Namespace, GenerateName: flow.Name + "-"},
		Spec:       v1alpha1.FlowTrackerSpec{Flow: flow.Name, Duration: v1alpha1.Duration(length.String())},
	}
	return tracker, c.Create(ctx, tracker)
}

// WakeFlows wakes the flows of a namespace, and keeps them awake until release is called.
func (c *Cluster) WakeFlows(ctx context.Context, namespace, reason string) (release func(), err error) {
	standard := &v1alpha1.FlowModule{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: v1alpha1.StandardModule}, standard); err != nil {
		return nil, err
	}
	if standard.Status.State == v1alpha1.StateRunning {
		return func() {}, nil
	}
	if err := CheckNotStopped(standard); err != nil {
		return nil, err
	}
	release = c.KeepAwake(ctx, standard, reason)
	if _, err := c.AwaitTarget(ctx, standard, power.HoldTimeout(standard), power.Running); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
