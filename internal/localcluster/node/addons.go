//go:build linux

package node

import (
	"context"
	"log/slog"
	"net"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// startAddons runs the controllers that a cloud would provide: volumes, load balancers and the nodes' pod CIDRs.
func (n Node) startAddons(ctx context.Context, config *rest.Config) error {
	nodes, err := All(n.Dir)
	if err != nil {
		return err
	}
	byName := map[string]Node{}
	for _, node := range nodes {
		byName[node.Name()] = node
	}
	uncached, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	if err := prepareVolumes(ctx, uncached, len(nodes)); err != nil {
		return err
	}

	manager, err := ctrl.NewManager(config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	api := manager.GetClient()
	err = ctrl.NewControllerManagedBy(manager).
		For(&corev1.PersistentVolumeClaim{}).
		// A copy takes seconds, for which no other claim should wait.
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(reconcile.AsReconciler(api, provisioner{api, manager.GetAPIReader(), manager.GetEventRecorder("provisioner"), byName}))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(&corev1.PersistentVolume{}).
		Complete(reconcile.AsReconciler(api, reclaimer{api, byName}))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).For(&corev1.Service{}).Complete(reconcile.AsReconciler(api, loadBalancer{api}))
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).For(&corev1.Node{}).Complete(reconcile.AsReconciler(api, podRanges{api, byName}))
	if err != nil {
		return err
	}
	go func() {
		if err := manager.Start(ctx); err != nil {
			slog.Error("volumes and load balancers are no longer provided", "error", err)
		}
	}()
	return nil
}

// podRanges sets the Node's spec.podCIDR, as most clusters do.
type podRanges struct {
	client.Client
	nodes map[string]Node
}

func (p podRanges) Reconcile(ctx context.Context, node *corev1.Node) (ctrl.Result, error) {
	ours, isOurs := p.nodes[node.Name]
	if !isOurs || node.Spec.PodCIDR != "" {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(node.DeepCopy())
	node.Spec.PodCIDRs = ours.podRanges()
	node.Spec.PodCIDR = node.Spec.PodCIDRs[0]
	return ctrl.Result{}, p.Patch(ctx, node, patch)
}

// loadBalancer gives each LoadBalancer Service an address, which kube-proxy then serves inside the nodes.
type loadBalancer struct{ client.Client }

func (l loadBalancer) Reconcile(ctx context.Context, service *corev1.Service) (ctrl.Result, error) {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer ||
		service.Spec.LoadBalancerClass != nil ||
		len(service.Status.LoadBalancer.Ingress) > 0 {
		return ctrl.Result{}, nil
	}
	for _, text := range service.Spec.ClusterIPs {
		clusterIP, err := netip.ParseAddr(text)
		if err != nil {
			return ctrl.Result{}, err
		}
		// Use the cluster IP's offset in the next /16, which is unique without any bookkeeping.
		octets := clusterIP.AsSlice()
		octets[1]++
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress,
			corev1.LoadBalancerIngress{IP: net.IP(octets).String()})
	}
	return ctrl.Result{}, l.Status().Update(ctx, service)
}
