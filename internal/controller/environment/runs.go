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
	// It came from the API server, so it converts.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed)
	return &typed
}

// seal keeps a member that is a Job from running again after a restore.
func (p *pass) seal(ctx context.Context, m *member) error {
	if m.live == nil || kindOf(m.live) != job || m.live.GetDeletionTimestamp() != nil {
		return nil
	}
	typed := asJob(m.live)
	return client.IgnoreNotFound(p.Children.Patch(ctx, typed, func() { jobs.Seal(typed) }))
}

// remember does the same for the Jobs and Pods that a backup leaves out because they have ended.
// It also records the members that a restored Environment must wait for, and not make anew.
func (p *pass) remember(ctx context.Context) error {
	var kept restore.State
	for _, m := range p.members {
		remembers := m.live != nil && m.live.GetAnnotations()[v1alpha1.AnnotationRestoreState] != ""
		if m.live == nil || remembers || holdsData(kindOf(m.live)) {
			// followMembers has reported one that is awaited.
			_ = kept.TrackData(p.env, m.Kind, m.ObjectName, m.live != nil)
		}
		if m.State == v1alpha1.StateCompleted && replacedOnChange(kindIn(m.MemberRef).GroupKind()) {
			kept.AddRun(&v1alpha1.Run{JobName: m.ObjectName, Result: v1alpha1.RunSucceeded, SpecDigest: m.Revision})
		}
	}
	return kept.Keep(ctx, p.Client, p.Stored, p.env)
}
