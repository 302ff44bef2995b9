package driver

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// routineWaits are the reasons for not being Ready that every healthy object passes through.
var routineWaits = []string{
	v1alpha1.ReasonRollingOut,
	v1alpha1.ReasonOldPodsEnding,
	v1alpha1.ReasonAddressPending,
	v1alpha1.ReasonJobRunning,
	v1alpha1.ReasonBooting,
	v1alpha1.ReasonMoving,
	v1alpha1.ReasonSnapshotNotReady,
	v1alpha1.ReasonResetting,
	v1alpha1.ReasonDeleting,
}

// UpdateStatus stores object's status if it differs from stored's, and records a warning if it has a new reason not to be Ready.
func (d *Driver) UpdateStatus(ctx context.Context, stored, object v1alpha1.Object) (changed bool, err error) {
	object.GetCommonStatus().ObservedGeneration = object.GetGeneration()
	if equality.Semantic.DeepEqual(stored, object) {
		return false, nil
	}
	err = d.Client.Status().Update(ctx, object, children.FieldOwner)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("writing status: %w", err)
	}

	ready := NewReason(stored, object, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue && !slices.Contains(routineWaits, ready.Reason) {
		d.RecordEvent(object, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	return true, nil
}

// NewReason returns object's condition of that type if its reason differs from the one in stored, and otherwise nil.
func NewReason(stored, object v1alpha1.Object, conditionType string) *metav1.Condition {
	was := meta.FindStatusCondition(stored.GetCommonStatus().Conditions, conditionType)
	is := meta.FindStatusCondition(object.GetCommonStatus().Conditions, conditionType)
	if was != nil && is != nil && was.Reason == is.Reason {
		return nil
	}
	return is
}

// RecordEvent records an event about object.
func (d *Driver) RecordEvent(object v1alpha1.Object, eventType, reason, message string) {
	d.Events.Eventf(object, nil, eventType, reason, "Reconcile", "%s", health.Clip(message))
}

// WarnOfLabel says why a label of a namespace has no effect. The event is in the namespace itself, where its users can see it.
func (d *Driver) WarnOfLabel(namespace *corev1.Namespace, label, why string) {
	regarding := &corev1.ObjectReference{
		APIVersion: "v1",
		Kind:       "Namespace",
		Namespace:  namespace.Name,
		Name:       namespace.Name,
		UID:        namespace.UID,
	}
	d.Events.Eventf(regarding, nil, corev1.EventTypeWarning, "LabelIgnored", "Reconcile",
		"the label %s has no effect, because %s", label, why)
}
