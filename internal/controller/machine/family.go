// Package machine decides where virtual machines run and what they get. The agent on each host carries that out.
package machine

import (
	"context"
	"crypto/tls"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Family has what the reconcilers of the machine kinds share.
type Family struct {
	*power.Governor
	// Identity has the client certificate with which the controller authenticates to agents.
	Identity *tls.Config
	// Image is Dormouse's own image, which reservation pods run.
	Image string
	// Gateway is the Service through which users reach agents.
	Gateway v1alpha1.ChildRef

	// allocationLock serializes the allocation of room, addresses and VXLAN IDs, which are recorded only in the status
	// of the objects that have them. A reconcile that allocates anything takes the lock before it counts what is in use,
	// and keeps it until its status is written. It counts from a cache that has caught up with earlier reconciles' writes.
	allocationLock sync.Mutex
	copies         *copies
}

// get reads an object that a spec refers to, and returns a Stalled problem if it does not exist.
func (f *Family) get(ctx context.Context, namespace string, name v1alpha1.ObjectName, into client.Object) error {
	err := f.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: string(name)}, into)
	if apierrors.IsNotFound(err) {
		return health.Stalled(v1alpha1.ReasonNotFound, "there is no %s %s; create it, or name another", children.KindOf(into), name)
	}
	return health.Unobserved(children.KindOf(into)+" "+string(name), err)
}

// releaseFinalizer lets a Disk or a Snapshot go once its host has removed its files, or is itself gone.
func (f *Family) releaseFinalizer(ctx context.Context, stored, object v1alpha1.Placed, isRemoved bool) error {
	if _, placement := object.GetPlacement(); placement.Fleet != "" && !isRemoved {
		if err := f.Client.Get(ctx, client.ObjectKey{Name: placement.Fleet}, &v1alpha1.Fleet{}); !apierrors.IsNotFound(err) {
			return health.Waiting(v1alpha1.ReasonDeleting, "waiting for the Fleet %s to remove it", placement.Fleet)
		}
	}
	return f.Client.SetFinalizer(ctx, hostFinalizer, false, stored, object)
}
