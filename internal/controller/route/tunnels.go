package route

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// tunnelReconciler deletes Tunnels once they have expired.
type tunnelReconciler struct{ *Reconciler }

// Reconcile implements reconcile.ObjectReconciler.
func (r tunnelReconciler) Reconcile(ctx context.Context, tunnel *v1alpha1.Tunnel) (ctrl.Result, error) {
	if left := v1alpha1.TunnelLifetime - r.Clock.Since(tunnel.CreationTimestamp.Time); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Client.Delete(ctx, tunnel))
}
