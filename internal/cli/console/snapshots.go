package console

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/snapshots"
)

// listedSnapshot is one snapshot on its machine's page.
type listedSnapshot struct {
	Name    string `json:"name"`
	TakenAt int64  `json:"takenAt,omitempty"`
	IsReady bool   `json:"ready"`
	// Why says what it holds, or why it is not ready.
	Why string `json:"why"`
	// Restore is Pending or Done for the one that its machine was last asked to go back to.
	Restore string `json:"restore,omitempty"`
}

// snapshotsOf returns a machine's snapshots, oldest first, and nothing for any other object.
func (c *caller) snapshotsOf(ctx context.Context, object v1alpha1.Object) (listed []listedSnapshot, _ error) {
	instance, isMachine := object.(*v1alpha1.Instance)
	if !isMachine {
		return nil, nil
	}
	all, err := snapshots.List(ctx, c.Cluster, instance.Namespace, instance.Name)
	for i := range all {
		snapshot := &all[i]
		ready := snapshots.Ready(snapshot)
		entry := listedSnapshot{
			Name:    snapshots.ShortName(snapshot),
			TakenAt: millis(snapshot.Status.TakenAt),
			IsReady: ready.Status == metav1.ConditionTrue,
			Why:     ready.Message,
		}
		if request := instance.Spec.Restore; request != nil && string(request.SnapshotRef.Name) == snapshot.Name {
			entry.Restore = "Pending"
			if host := instance.Status.Host; host != nil && host.Restored >= request.RequestedAt.Unix() {
				entry.Restore = "Done"
			}
		}
		listed = append(listed, entry)
	}
	return listed, err
}

type snapshotRequest struct {
	Name string `json:"name"`
}

func (c *caller) takeSnapshot(request *http.Request, body snapshotRequest) (none struct{}, _ error) {
	instance, err := objectAs[*v1alpha1.Instance](c, request, "has no snapshots")
	if err != nil {
		return none, err
	}
	_, err = snapshots.Take(request.Context(), c.Cluster, instance, body.Name)
	return none, err
}

func (c *caller) restoreSnapshot(request *http.Request, body snapshotRequest) (none struct{}, _ error) {
	instance, err := objectAs[*v1alpha1.Instance](c, request, "has no snapshots")
	if err != nil {
		return none, err
	}
	snapshot, err := snapshots.Find(request.Context(), c.Cluster, instance.Namespace, instance.Name, body.Name)
	if err != nil {
		return none, err
	}
	_, err = snapshots.Restore(request.Context(), c.Cluster, instance, snapshot)
	return none, err
}
