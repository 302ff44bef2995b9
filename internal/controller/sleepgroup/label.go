package sleepgroup

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// labelReconciler gives each namespace that has LabelSleepAfter a SleepGroup of its own name, and deletes that group when the
// label is removed. It writes only spec.sleep.after, so users may edit the rest.
type labelReconciler struct{ *Reconciler }

// Reconcile implements reconcile.ObjectReconciler.
func (r labelReconciler) Reconcile(ctx context.Context, namespace *corev1.Namespace) (ctrl.Result, error) {
	isWatched := len(r.Watched) == 0 || slices.Contains(r.Watched, namespace.Name)
	if !isWatched || namespace.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	after, isLabelled := namespace.Labels[v1alpha1.LabelSleepAfter]
	owner := kube.Key("Namespace", namespace.Name)
	group := &v1alpha1.SleepGroup{}
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: namespace.Name, Name: namespace.Name}, group)
	exists := !apierrors.IsNotFound(err)

	switch {
	case exists && err != nil:
		return ctrl.Result{}, err
	case !exists && !isLabelled, exists && group.DeletionTimestamp != nil:
		return ctrl.Result{}, nil
	case exists && group.Annotations[v1alpha1.AnnotationOwner] != owner:
		if isLabelled {
			r.WarnOfLabel(namespace, v1alpha1.LabelSleepAfter,
				"a SleepGroup called "+group.Name+" exists already; set its spec.sleep.after instead")
		}
		return ctrl.Result{}, nil
	case !isLabelled:
		return ctrl.Result{}, client.IgnoreNotFound(r.Client.Delete(ctx, group, client.Preconditions{UID: &group.UID}))
	case after == "":
		r.WarnOfLabel(namespace, v1alpha1.LabelSleepAfter, "it has no value; give it one such as 15m")
		return ctrl.Result{}, nil
	case exists:
		err = r.Client.Of(group).Patch(ctx, group, func() {
			group.Spec.PowerSpec = group.GetPowerSpec()
			group.Spec.Sleep.After = v1alpha1.Duration(after)
		})
	default:
		group.ObjectMeta = metav1.ObjectMeta{
			Namespace:   namespace.Name,
			Name:        namespace.Name,
			Annotations: map[string]string{v1alpha1.AnnotationOwner: owner},
		}
		group.Spec.Sleep = &v1alpha1.SleepSpec{After: v1alpha1.Duration(after)}
		err = r.Client.Create(ctx, group, children.FieldOwner)
	}
	return r.resultOf(namespace, err)
}

func (r labelReconciler) resultOf(namespace *corev1.Namespace, err error) (ctrl.Result, error) {
	var report health.Report
	report.Add(err)
	if problem := report.Worst(); apierrors.IsInvalid(err) || problem != nil && apierrors.IsInvalid(problem.Cause) {
		r.WarnOfLabel(namespace, v1alpha1.LabelSleepAfter,
			"its value must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h, or never")
		return ctrl.Result{}, nil
	}
	return report.Result(0)
}
