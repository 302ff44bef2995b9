package module

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const maxLogged = 16 << 10

func (r *replica) Secret(ctx context.Context, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	if err := r.live.Get(ctx, r.key(name), &secret); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Secret %s in this namespace; create it", name)
	} else if err != nil {
		return nil, fmt.Errorf("reading the Secret %s: %w", name, err)
	}
	return secret.Data, nil
}

// ActAs returns config, acting as a service account.
func ActAs(config *rest.Config, namespace, account string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + namespace + ":" + account}
	return config
}

func (r *replica) Cluster(flow *v1alpha1.Flow) (*rest.Config, string, error) {
	return ActAs(r.config, r.Namespace, cmp.Or(flow.Spec.ServiceAccountName, "default")), r.Namespace, nil
}

func (r *replica) Metadata(flow, node string) map[string]string {
	var object v1alpha1.FlowNode
	_ = r.cached.Get(context.Background(), r.key(names.Node(flow, node)), &object, client.UnsafeDisableDeepCopy)
	return object.Status.Metadata
}

func (r *replica) UpdateMetadata(ctx context.Context, flow, node string, edit func(map[string]string) error) error {
	name := names.Node(flow, node)
	lock, _ := r.metadataLocks.LoadOrStore(name, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	var refusal error
	// The FlowNode of a new node may be a moment behind its Flow.
	passing := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
	err := retry.OnError(wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}, passing, func() error {
		var before v1alpha1.FlowNode
		if err := r.live.Get(ctx, r.key(name), &before); err != nil {
			return err
		}
		after := before.DeepCopy()
		if after.Status.Metadata == nil {
			after.Status.Metadata = map[string]string{}
		}
		refusal = edit(after.Status.Metadata)
		if refusal != nil || maps.Equal(before.Status.Metadata, after.Status.Metadata) {
			return nil
		}
		return r.live.Status().Patch(ctx, after, client.MergeFromWithOptions(&before, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return component.Retryable(component.Coded(component.CodeUnavailable, fmt.Errorf("updating FlowNode %s: %w", name, err)))
	}
	return refusal
}

func (r *replica) Show(shown engine.Shown) {
	if !r.logLimit.Allow() {
		return
	}
	text := shown.Data.String()
	data := slog.Any("data", json.RawMessage(text))
	if len(text) > maxLogged {
		data = slog.String("data", health.ClipTo(text, maxLogged))
	}
	slog.Info("debug", "flow", shown.Flow, "node", shown.Node, "run", shown.Run.String(), data)
}

func (r *replica) Changed(flow string) { r.flows.queue.add(r.key(flow)) }
