package agent

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
)

// This file serves the controller while it moves something between hosts.

var subjects = map[string]struct {
	subject runtimev1.Target_Subject
	empty   v1alpha1.Placed
}{
	"instances": {runtimev1.Target_SUBJECT_INSTANCE, &v1alpha1.Instance{}},
	"disks":     {runtimev1.Target_SUBJECT_DISK, &v1alpha1.Disk{}},
	"snapshots": {runtimev1.Target_SUBJECT_SNAPSHOT, &v1alpha1.Snapshot{}},
}

func (a *Agent) serveCopy(response http.ResponseWriter, request *http.Request) {
	kind, isKnown := subjects[request.PathValue("resource")]
	target := &runtimev1.Target{Id: request.PathValue("id"), Subject: kind.subject}
	var err error
	switch {
	case !isKnown:
		http.NotFound(response, request)
	case request.Method == http.MethodGet:
		err = a.sendCopy(request.Context(), response, target)
	case request.Method == http.MethodPut:
		err = a.receiveCopy(request.Context(), request.Body, target)
	case request.Method == http.MethodDelete:
		key := client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
		err = a.removeCopy(request.Context(), key, kind.empty.DeepCopyObject().(v1alpha1.Placed), target)
	default:
		response.WriteHeader(http.StatusMethodNotAllowed)
	}
	if err != nil {
		http.Error(response, status.Convert(err).Message(), httpStatusOf(err))
	}
}

func (a *Agent) sendCopy(ctx context.Context, to io.Writer, target *runtimev1.Target) error {
	target.Kind = runtimev1.Target_KIND_SEND
	stream, err := runtimev1.OpenStream(ctx, a.runtime, target)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := io.Copy(to, stream); err != nil {
		// The status has been sent, so breaking the connection is the only way to report this.
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (a *Agent) receiveCopy(ctx context.Context, from io.Reader, target *runtimev1.Target) error {
	target.Kind = runtimev1.Target_KIND_RECEIVE
	target.Labels = map[string]string{labelFleet: a.Fleet}
	stream, err := runtimev1.OpenStream(ctx, a.runtime, target)
	if err != nil {
		return err
	}
	defer stream.Close()
	// A write returns io.EOF once the runtime has ended the stream, and Wait then returns the result.
	if _, err := io.CopyBuffer(stream, from, make([]byte, 256<<10)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_ = stream.CloseWrite()
	return stream.Wait()
}

// removeCopy asks the API server first, so that no mistake of its caller's can remove the copy that counts.
func (a *Agent) removeCopy(ctx context.Context, key client.ObjectKey, live v1alpha1.Placed, target *runtimev1.Target) (err error) {
	if err := a.apiReader.Get(ctx, key, live); err != nil {
		return err
	}
	if id, placement := live.GetPlacement(); string(id) != target.GetId() || placement.Fleet == "" || placement.Fleet == a.Fleet {
		return status.Error(codes.FailedPrecondition, "this host's copy may be the only one")
	}
	switch id := target.GetId(); target.GetSubject() {
	case runtimev1.Target_SUBJECT_DISK:
		_, err = a.runtime.DeleteDisk(ctx, &runtimev1.DeleteDiskRequest{Id: id})
	case runtimev1.Target_SUBJECT_SNAPSHOT:
		_, err = a.runtime.DeleteSnapshot(ctx, &runtimev1.DeleteSnapshotRequest{Id: id})
	default:
		err = a.removeInstance(ctx, id)
	}
	return err
}

// removeInstance returns once the runtime no longer has the instance, whose disks can then be removed too.
func (a *Agent) removeInstance(ctx context.Context, id string) error {
	if _, err := a.runtime.DeleteInstance(ctx, &runtimev1.DeleteInstanceRequest{Id: id}); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		list, err := a.runtime.ListInstances(ctx, &runtimev1.ListInstancesRequest{Id: id})
		return len(list.GetInstances()) == 0, err
	})
}

// isBeingCopied reports whether a Disk is moving, by itself or with its machine. What was written to it now would be left behind.
func (a *Agent) isBeingCopied(ctx context.Context, disk *v1alpha1.Disk) bool {
	var user v1alpha1.Instance
	if ref := disk.Status.InstanceRef; ref != nil {
		// If the Instance is not in the cache, it is already on the other host.
		return a.Get(ctx, client.ObjectKey{Namespace: disk.Namespace, Name: ref.Name}, &user) != nil || user.Status.IsCopying()
	}
	return disk.Status.IsCopying()
}
