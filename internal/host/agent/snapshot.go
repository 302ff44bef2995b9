package agent

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// snapshotPatience is how long one reconcile waits for a snapshot. The runtime goes on with it afterwards.
	snapshotPatience = 20 * time.Second
	// snapshotRetry is long, because each attempt may pause the guest.
	snapshotRetry = 30 * time.Second
)

// snapshotReconciler takes and deletes the host's snapshots.
type snapshotReconciler struct{ *Agent }

func (a snapshotReconciler) Reconcile(ctx context.Context, snapshot *v1alpha1.Snapshot) (result ctrl.Result, err error) {
	host := &v1alpha1.SnapshotHostStatus{}
	switch {
	case snapshot.Status.Released:
		_, err = a.runtime.DeleteSnapshot(ctx, &runtimev1.DeleteSnapshotRequest{Id: string(snapshot.Status.ID)})
		host.Deleted = err == nil
	case snapshot.Status.Source == nil:
		return result, nil
	default:
		err = a.ensureSnapshot(ctx, snapshot, host)
	}
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		return ctrl.Result{RequeueAfter: retryDelay}, nil
	}
	if err != nil {
		host.Problem = problemOf(err)
		result.RequeueAfter = snapshotRetry
	}
	if equality.Semantic.DeepEqual(host, snapshot.Status.Host) {
		return result, nil
	}
	return result, patchHostStatus(ctx, a.Agent, snapshot, host)
}

// ensureSnapshot takes a snapshot that has never been taken, and describes it in host. It never takes one again that has gone missing.
func (a *Agent) ensureSnapshot(ctx context.Context, snapshot *v1alpha1.Snapshot, host *v1alpha1.SnapshotHostStatus) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotPatience)
	defer cancel()
	request := &runtimev1.CreateSnapshotRequest{Id: string(snapshot.Status.ID)}
	if snapshot.Status.TakenAt == nil {
		request.InstanceId = string(snapshot.Status.Source.ID)
	}
	taken, err := a.runtime.CreateSnapshot(ctx, request)
	if err != nil {
		return err
	}
	host.TakenAt = &metav1.Time{Time: time.Unix(0, taken.GetUnixNanos()).Truncate(time.Second)}
	host.StoredBytes = taken.GetStoredBytes()
	host.Accelerator = taken.GetAccelerator()
	return nil
}
