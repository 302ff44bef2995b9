package environment

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

func asJob(object *unstructured.Unstructured) *batchv1.Job {
	var typed batchv1.Job
	// The conversion cannot fail for an object that came from the API server.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed)
	return &typed
}

// seal marks a finished Job member, so that it does not run again after a restore.
func (p *pass) seal(ctx context.Context, m *member) error {
	if m.live == nil || kindOf(m.live) != job || m.live.GetDeletionTimestamp() != nil {
		return nil
	}
	typed := asJob(m.live)
	return client.IgnoreNotFound(p.Children.Patch(ctx, typed, func() { jobs.Seal(typed) }))
}

// saveRestoreState records the Jobs and Pods that have completed, so that they do not run again after a restore
// although a backup leaves them out. It also records the members that a restored Environment must wait for instead of
// recreating.
func (p *pass) saveRestoreState(ctx context.Context) error {
	var state restore.State
	for _, m := range p.members {
		hasRestoreState := m.live != nil && m.live.GetAnnotations()[v1alpha1.AnnotationRestoreState] != ""
		if m.live == nil || hasRestoreState || storesData(kindOf(m.live)) {
			// Ignore the problem of a member that has yet to be restored, because reconcileMembers has reported it.
			_ = state.TrackData(p.env, m.Kind, m.ObjectName, m.live != nil)
		}
		if m.State == v1alpha1.StateCompleted && replacedOnChange(kindIn(m.MemberRef).GroupKind()) {
			state.AddRun(&v1alpha1.Run{JobName: m.ObjectName, Result: v1alpha1.RunSucceeded, SpecDigest: m.Revision})
		}
	}
	return state.Keep(ctx, p.Client, p.Stored, p.env)
}
