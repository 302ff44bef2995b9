//go:build linux

package gateway

import (
	"context"
	"errors"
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

// watch keeps the gateway's view current for as long as it lives, and returns once that view is complete.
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
		if err := informers.Start(g.alive); err != nil {
			slog.Error("watching the cluster failed", "error", err)
		}
	}()
	// Routes come last, so that no port opens before the rules that guard it are known.
	err = errors.Join(
		follow(ctx, informers, &corev1.Namespace{}, g.directory.SetNamespace),
		follow(ctx, informers, &networkingv1.NetworkPolicy{}, g.directory.SetPolicy),
		follow(ctx, informers, &corev1.Node{}, g.directory.SetNode),
		follow(ctx, informers, &corev1.Pod{}, g.directory.SetPod),
		follow(ctx, informers, &v1alpha1.Fleet{}, g.setFleet),
		follow(ctx, informers, &v1alpha1.Tunnel{}, func(_, _ *v1alpha1.Tunnel) { g.routesChanged.Broadcast() }),
	)
	if err != nil {
		return nil, err
	}
	return informers, follow(ctx, informers, &v1alpha1.WakeRoute{}, g.setRoute)
}

// slimNode keeps only a node's pod ranges.
func slimNode(node *corev1.Node) {
	node.Labels, node.Annotations = nil, nil
	node.Spec = corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs}
	node.Status = corev1.NodeStatus{}
}

// follow passes each change to set, with nil for what does not exist, and returns once set has seen every object.
func follow[Object client.Object](ctx context.Context, informers cache.Cache, kind Object, set func(before, after Object)) error {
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
