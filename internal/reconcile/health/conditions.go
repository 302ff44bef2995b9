package health

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Conditions edits the conditions of one object.
type Conditions struct {
	List       *[]metav1.Condition
	Generation int64
}

// ConditionsOf returns an editor of object's conditions.
func ConditionsOf(object v1alpha1.Object) Conditions {
	return Conditions{List: &object.GetCommonStatus().Conditions, Generation: object.GetGeneration()}
}

// Set sets a condition to true or false. If the reason is ObservationError, it sets the condition to Unknown.
func (c Conditions) Set(kind string, value bool, reason, message string) {
	status := metav1.ConditionFalse
	if value {
		status = metav1.ConditionTrue
	}
	if reason == v1alpha1.ReasonObservationError {
		status = metav1.ConditionUnknown
	}
	meta.SetStatusCondition(c.List, metav1.Condition{
		Type:               kind,
		Status:             status,
		Reason:             reason,
		Message:            Clip(message),
		ObservedGeneration: c.Generation,
	})
}

// SetReady sets the conditions Ready and Stalled from problem. If problem is nil, Ready is true with the given reason
// and message.
func (c Conditions) SetReady(problem *Problem, reason, message string) {
	if problem != nil {
		reason = problem.Reason
		message = problem.Message
	}
	c.Set(v1alpha1.ConditionReady, problem == nil, reason, message)
	if problem != nil && problem.Stalled {
		c.Set(v1alpha1.ConditionStalled, true, reason, message)
	} else {
		meta.RemoveStatusCondition(c.List, v1alpha1.ConditionStalled)
	}
}

// StillStalled returns the stored Stalled condition as a Problem, if it is for the current generation and has one of
// reasons. Otherwise it returns nil.
func (c Conditions) StillStalled(reasons ...string) *Problem {
	stalled := meta.FindStatusCondition(*c.List, v1alpha1.ConditionStalled)
	if stalled == nil || stalled.ObservedGeneration != c.Generation || !slices.Contains(reasons, stalled.Reason) {
		return nil
	}
	return &Problem{Reason: stalled.Reason, Message: stalled.Message, Stalled: true}
}
