// Package snapshots asks for snapshots of virtual machines, and for restores and clones of those.
package snapshots

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// ShortName returns what a Snapshot is called among those of its machine. Its own name begins with the machine's, so that each
// machine can have a "before-upgrade".
func ShortName(snapshot *v1alpha1.Snapshot) string {
	return strings.TrimPrefix(snapshot.Name, string(snapshot.Spec.InstanceRef.Name)+".")
}

// Take creates a Snapshot, and does not wait for it.
func Take(ctx context.Context, api client.Client, instance *v1alpha1.Instance, name string) (*v1alpha1.Snapshot, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
			"%.64q cannot name a snapshot; use lower-case letters, digits, dashes and dots", name)
	}
	snapshot := &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: instance.Namespace, Name: instance.Name + "." + name},
		Spec:       v1alpha1.SnapshotSpec{InstanceRef: v1alpha1.NameRef{Name: v1alpha1.ObjectName(instance.Name)}},
	}
	err := api.Create(ctx, snapshot)
	if apierrors.IsAlreadyExists(err) {
		return nil, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
			"%s already has a snapshot called %s; choose another name, or delete that one", instance.Name, name)
	}
	return snapshot, err
}

// List returns a namespace's Snapshots, oldest first. With the name of a machine, it returns only those of that one.
func List(ctx context.Context, api client.Reader, namespace, machine string) ([]v1alpha1.Snapshot, error) {
	options := []client.ListOption{client.InNamespace(namespace)}
	if machine != "" {
		options = append(options, client.MatchingFields{"spec.instanceRef.name": machine})
	}
	var list v1alpha1.SnapshotList
	err := api.List(ctx, &list, options...)
	slices.SortStableFunc(list.Items, func(a, b v1alpha1.Snapshot) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return list.Items, err
}

// Find returns the Snapshot of a machine that has this short name.
func Find(ctx context.Context, api client.Reader, namespace, machine, name string) (*v1alpha1.Snapshot, error) {
	all, err := List(ctx, api, namespace, machine)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(all, func(snapshot v1alpha1.Snapshot) bool { return ShortName(&snapshot) == name })
	if at < 0 {
		return nil, health.Stalled(v1alpha1.ReasonNotFound, "%s has no snapshot called %q; list them with: dormouse vm snapshots", machine, name)
	}
	return &all[at], nil
}

// Ready returns a Snapshot's condition Ready, which is false until the controller has seen it.
func Ready(snapshot *v1alpha1.Snapshot) metav1.Condition {
	if ready := meta.FindStatusCondition(snapshot.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		return *ready
	}
	return metav1.Condition{Status: metav1.ConditionFalse, Message: "the controller has yet to see it"}
}

func checkUsable(snapshot *v1alpha1.Snapshot) error {
	if ready := Ready(snapshot); ready.Status != metav1.ConditionTrue || snapshot.DeletionTimestamp != nil {
		return health.Stalled(v1alpha1.ReasonSnapshotNotReady, "the snapshot %s is not ready: %s", ShortName(snapshot), ready.Message)
	}
	return nil
}

// Restore asks for instance to be taken back to snapshot. That is done once status.host.restored has reached sequence.
func Restore(ctx context.Context, api client.Client, instance *v1alpha1.Instance, snapshot *v1alpha1.Snapshot) (sequence int64, _ error) {
	if err := checkUsable(snapshot); err != nil {
		return 0, err
	}
	if snapshot.Status.Source.ID != instance.Status.ID {
		return 0, health.Stalled(v1alpha1.ReasonSnapshotMismatch,
			"that snapshot is of an earlier machine called %s; make a clone of it instead", instance.Name)
	}
	// The lock gives two requests that are made at once a sequence each.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := api.Get(ctx, client.ObjectKeyFromObject(instance), instance); err != nil {
			return err
		}
		patch := client.MergeFromWithOptions(instance.DeepCopy(), client.MergeFromWithOptimisticLock{})
		sequence = nextSequence(instance)
		instance.Spec.Restore = &v1alpha1.RestoreRequest{
			SnapshotRef: v1alpha1.NameRef{Name: v1alpha1.ObjectName(snapshot.Name)},
			RequestedAt: metav1.Unix(sequence, 0),
		}
		return api.Patch(ctx, instance, patch)
	})
	return sequence, err
}

// nextSequence returns a time that is later than that of every earlier restore, whatever this computer's clock says.
func nextSequence(instance *v1alpha1.Instance) int64 {
	sequence := time.Now().Unix()
	if last := instance.Spec.Restore; last != nil {
		sequence = max(sequence, last.RequestedAt.Unix()+1)
	}
	if refused := instance.Status.RefusedRestore; refused != nil {
		sequence = max(sequence, refused.RequestedAt.Unix()+1)
	}
	if host := instance.Status.Host; host != nil {
		sequence = max(sequence, host.Restored+1)
	}
	return sequence
}

// CloneOf returns a new Instance that is like the machine of snapshot.
func CloneOf(snapshot *v1alpha1.Snapshot, name string) (*v1alpha1.Instance, error) {
	if err := checkUsable(snapshot); err != nil {
		return nil, err
	}
	return &v1alpha1.Instance{
		ObjectMeta: metav1.ObjectMeta{Namespace: snapshot.Namespace, Name: name},
		Spec:       *snapshot.Status.Source.CloneSpec.DeepCopy(),
	}, nil
}
