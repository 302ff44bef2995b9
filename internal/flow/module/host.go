package module

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"strings"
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
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// These are how many bytes of a debug node's message are logged, and how many are kept for the console.
const (
	maxLogged  = 16 << 10
	maxPrinted = 4 << 10
)

// Secret implements engine.Host.
func (r *replica) Secret(ctx context.Context, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	err := r.uncached.Get(ctx, r.key(name), &secret)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Secret %s in this namespace; create it", name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Secret %s: %w", name, err)
	}
	return secret.Data, nil
}

// ActAs returns a copy of config that impersonates a ServiceAccount.
func ActAs(config *rest.Config, namespace, account string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + namespace + ":" + account}
	return config
}

// Cluster implements engine.Host.
func (r *replica) Cluster(flow *v1alpha1.Flow) (*rest.Config, string, error) {
	return ActAs(r.config, r.Namespace, cmp.Or(flow.Spec.ServiceAccountName, "default")), r.Namespace, nil
}

// Metadata implements engine.Host.
func (r *replica) Metadata(flow, node string) map[string]string {
	var object v1alpha1.FlowNode
	_ = r.cached.Get(context.Background(), r.key(names.Node(flow, node)), &object, client.UnsafeDisableDeepCopy)
	return object.Status.Metadata
}

// UpdateMetadata implements engine.Host.
func (r *replica) UpdateMetadata(ctx context.Context, flow, node string, edit func(map[string]string) error) error {
	name := names.Node(flow, node)
	lock, _ := r.metadataLocks.LoadOrStore(name, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	var editErr error
	// Retry NotFound too, because the controller creates a FlowNode shortly after its node appears in the Flow.
	transient := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
	backoff := wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}
	err := retry.OnError(backoff, transient, func() error {
		var before v1alpha1.FlowNode
		if err := r.uncached.Get(ctx, r.key(name), &before); err != nil {
			return err
		}
		after := before.DeepCopy()
		if after.Status.Metadata == nil {
			after.Status.Metadata = map[string]string{}
		}
		editErr = edit(after.Status.Metadata)
		if editErr != nil || maps.Equal(before.Status.Metadata, after.Status.Metadata) {
			return nil
		}
		return r.uncached.Status().Patch(ctx, after, client.MergeFromWithOptions(&before, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return component.Retryable(component.Coded(component.CodeUnavailable, fmt.Errorf("updating FlowNode %s: %w", name, err)))
	}
	return editErr
}

// Show implements engine.Host.
func (r *replica) Show(shown engine.Shown) {
	if !r.logLimit.Allow() {
		r.unlogged.Add(1)
		return
	}
	if count := r.unlogged.Swap(0); count > 0 {
		slog.Warn("debug messages were left out of the log", "count", count, "limitPerSecond", logLinesPerSecond)
	}
	text := shown.Data.String()
	// The copy keeps the recorder from holding on to the whole of a long text.
	r.recorder.Print(shown.Flow, trace.Printed{
		Time: time.Now(),
		Node: shown.Node,
		Run:  shown.Run.String(),
		Text: strings.Clone(health.ClipTo(text, maxPrinted)),
	})
	data := slog.Any("data", json.RawMessage(text))
	if len(text) > maxLogged {
		data = slog.String("data", health.ClipTo(text, maxLogged))
	}
	slog.Info("debug", "flow", shown.Flow, "node", shown.Node, "run", shown.Run.String(), data)
}

// Changed implements engine.Host.
func (r *replica) Changed(flow string) { r.flows.queue.add(r.key(flow)) }
