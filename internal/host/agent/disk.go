package agent

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
)

// diskReconciler creates, grows and deletes the host's disks.
type diskReconciler struct{ *Agent }

func (a diskReconciler) Reconcile(ctx context.Context, disk *v1alpha1.Disk) (result ctrl.Result, err error) {
	host := &v1alpha1.DiskHostStatus{}
	if known := disk.Status.Host; known != nil {
		host.SizeBytes = known.SizeBytes
	}
	if disk.DeletionTimestamp != nil && disk.Status.InstanceRef == nil {
		_, err = a.runtime.DeleteDisk(ctx, &runtimev1.DeleteDiskRequest{Id: string(disk.Status.ID)})
		host.Deleted = err == nil
	} else {
		assigned := v1alpha1.AssignedDisk{Disk: disk.Name, ID: disk.Status.ID, SizeBytes: disk.Status.SizeBytes}
		err = a.ensureDisk(ctx, disk.Namespace, assigned)
		if err == nil {
			host.SizeBytes = disk.Status.SizeBytes
		}
	}
	if err != nil {
		host.Problem = problemOf(err)
		result.RequeueAfter = retryDelay
	}
	if status.Code(err) == codes.Unavailable || equality.Semantic.DeepEqual(host, disk.Status.Host) {
		return result, nil
	}
	return result, patchHostStatus(ctx, a.Agent, disk, host)
}

// ensureDisk creates or grows a disk in the runtime. An Instance's reconcile calls it too, so that it need not wait for
// the Disk's. A disk that was created before must still exist; one whose Disk is not in the cache yet is taken to be
// new.
func (a *Agent) ensureDisk(ctx context.Context, namespace string, disk v1alpha1.AssignedDisk) error {
	var known v1alpha1.Disk
	_ = a.Get(ctx, client.ObjectKey{Namespace: namespace, Name: disk.Disk}, &known)
	made := known.Status.ID == disk.ID && known.Status.Host != nil && known.Status.Host.SizeBytes > 0
	_, err := a.runtime.EnsureDisk(ctx, &runtimev1.EnsureDiskRequest{Id: string(disk.ID), SizeBytes: disk.SizeBytes, MustExist: made})
	return err
}
