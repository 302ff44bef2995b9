package preview

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// labelReconciler gives each namespace that was created with LabelTTL a Preview of its own name. If the label is removed, it
// deletes that Preview, which then leaves the namespace alone.
type labelReconciler struct{ *Family }

// Reconcile implements reconcile.ObjectReconciler.
func (r labelReconciler) Reconcile(ctx context.Context, namespace *corev1.Namespace) (ctrl.Result, error) {
	var report health.Report
	report.Add(r.follow(ctx, namespace))
	return report.Result(0)
}

func (r labelReconciler) follow(ctx context.Context, namespace *corev1.Namespace) error {
	ttl, isLabelled := namespace.Labels[v1alpha1.LabelTTL]
	preview := &v1alpha1.Preview{}
	err := r.Client.Get(ctx, client.ObjectKey{Name: namespace.Name}, preview)
	exists := !apierrors.IsNotFound(err)
	copyLabels := func() {
		preview.Spec.TTL = v1alpha1.Lifetime(ttl)
		preview.Spec.Revision = namespace.Labels[v1alpha1.LabelRevision]
	}
	switch {
	case exists && err != nil:
		return err
	case namespace.DeletionTimestamp != nil, !exists && !isLabelled, exists && (!isAdopted(preview) || preview.DeletionTimestamp != nil):
		return nil
	case !isLabelled:
		return client.IgnoreNotFound(r.Client.Delete(ctx, preview, client.Preconditions{UID: &preview.UID}))
	case v1alpha1.Lifetime(ttl).Length() == 0:
		r.WarnOfLabel(namespace, v1alpha1.LabelTTL, "its value must be a time in the units d, h, m and s, such as 12h or 3d")
		return nil
	case exists:
		return r.Client.Of(preview).Patch(ctx, preview, copyLabels)
	}

	isGuarded, err := r.isGuarded(ctx, namespace)
	if err != nil {
		return err
	}
	if !isGuarded {
		r.WarnOfLabel(namespace, v1alpha1.LabelTTL, "the namespace is older than this installation of Dormouse; create it anew")
		return nil
	}
	preview.Name = namespace.Name
	preview.Annotations = map[string]string{v1alpha1.AnnotationOwner: kube.Key("Namespace", namespace.Name)}
	copyLabels()
	return r.Client.Create(ctx, preview, children.FieldOwner)
}
