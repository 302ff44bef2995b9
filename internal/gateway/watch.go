//go:build linux

package gateway

import (
	"context"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// watch starts the informers, which run until the replica exits, and returns once they have synced.
func (g *Gateway) watch(ctx context.Context, cluster *rest.Config) (cache.Cache, error) {
	informers, err := cache.New(cluster, cache.Options{
		Scheme: g.api.Scheme(), Mapper: g.api.RESTMapper(), DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:  {Transform: kube.Transform(pods.Slim)},
			&corev1.Node{}: {Transform: kube.Transform(slimNode)},
		},
	})
	if err != nil {
		return nil, err
	}
	go func() {
		if err := informers.Start(g.lifetime); err != nil {
			slog.Error("watching the cluster failed", "error", err)
		}
	}()
	if err := watchKind(ctx, informers, &corev1.Namespace{}, g.directory.SetNamespace); err != nil {
		return nil, err
	}
	if err := watchKind(ctx, informers, &networkingv1.NetworkPolicy{}, g.directory.SetPolicy); err != nil {
		return nil, err
	}
	if err := watchKind(ctx, informers, &corev1.Node{}, g.directory.SetNode); err != nil {
		return nil, err
	}
	if err := watchKind(ctx, informers, &corev1.Pod{}, g.directory.SetPod); err != nil {
		return nil, err
	}
	if err := watchKind(ctx, informers, &v1alpha1.Fleet{}, g.setFleet); err != nil {
		return nil, err
	}
	if err := watchKind(ctx, informers, &v1alpha1.Tunnel{}, func(_, _ *v1alpha1.Tunnel) { g.routesChanged.Broadcast() }); err != nil {
		return nil, err
	}
	// WakeRoutes come last, so that no port opens before the rules that guard it are known.
	return informers, watchKind(ctx, informers, &v1alpha1.WakeRoute{}, g.setRoute)
}

// slimNode drops all of a Node but its name and pod CIDRs, to save memory.
func slimNode(node *corev1.Node) {
	node.Labels, node.Annotations = nil, nil
	node.Spec = corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs}
	node.Status = corev1.NodeStatus{}
}

// watchKind calls set for each event of a kind, with nil before a creation and after a deletion. It returns once set
// has seen every existing object.
func watchKind[Object client.Object](ctx context.Context, informers cache.Cache, kind Object, set func(before, after Object)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return fmt.Errorf("watching %s: %w", children.KindOf(kind), err)
	}
	var none Object
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(added any) { set(none, added.(Object)) },
		UpdateFunc: func(before, after any) { set(before.(Object), after.(Object)) },
		DeleteFunc: func(deleted any) {
			if missed, ok := deleted.(toolscache.DeletedFinalStateUnknown); ok {
				deleted = missed.Obj
			}
			set(deleted.(Object), none)
		},
	})
	if err != nil {
		return err
	}
	select {
	case <-registration.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
