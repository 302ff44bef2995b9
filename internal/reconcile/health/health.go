// Package health turns what went wrong into the conditions that kstatus reads.
package health

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// maxMessage keeps a message within what an event may carry.
const maxMessage = 1000

// Problem is a reason not to be Ready. Its message names the cause and the remedy.
type Problem struct {
	Reason, Message string
	// Stalled means that waiting will not help: a person must act.
	Stalled bool
	// Cause is the error behind it, if that was kept.
	Cause error
}

func (p *Problem) Error() string { return p.Message }

// From records the error behind the problem, for a caller that can explain it better.
func (p *Problem) From(cause error) *Problem {
	p.Cause = cause
	return p
}

// Waiting returns a problem that may pass by itself.
func Waiting(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Stalled returns a problem that a person must mend.
func Stalled(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// Found returns those of problems that are not nil.
func Found(problems ...*Problem) []*Problem {
	return slices.DeleteFunc(problems, func(problem *Problem) bool { return problem == nil })
}

// Unobserved marks err as a failure to read, after which nothing is known either way.
func Unobserved(what string, err error) error {
	if err == nil {
		return nil
	}
	return Waiting(v1alpha1.ReasonObservationError, "reading %s: %v", what, err).From(err)
}

// Report gathers the problems of one reconcile, so that none hides or blocks another.
type Report struct {
	problems []*Problem
	failures []error
	// conflict is the latest write that lost a race.
	conflict error
}

// Add records err, which may be nil, or a nil *Problem.
func (r *Report) Add(err error) {
	problem, isProblem := errors.AsType[*Problem](err)
	switch {
	case err == nil || isProblem && problem == nil:
		return
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		r.conflict = err
	case isProblem:
		r.problems = append(r.problems, problem)
		if problem.Reason == v1alpha1.ReasonObservationError {
			r.failures = append(r.failures, err)
		}
	default:
		r.problems = append(r.problems, Waiting(v1alpha1.ReasonReconcileError, "%v; this is being retried", err))
		r.failures = append(r.failures, err)
	}
}

// Conflicted reports whether a write lost a race. What was observed is then stale, and not worth publishing.
func (r *Report) Conflicted() bool { return r.conflict != nil }

// Failure returns the errors that are worth a retry with back-off.
func (r *Report) Failure() error { return errors.Join(r.failures...) }

// Worst returns the first problem that needs a person, else the first of all, else nil.
func (r *Report) Worst() *Problem {
	if len(r.problems) == 0 {
		return nil
	}
	return r.problems[max(0, slices.IndexFunc(r.problems, func(p *Problem) bool { return p.Stalled }))]
}

// Conditions edits the conditions of one object.
type Conditions struct {
	List       *[]metav1.Condition
	Generation int64
}

// ConditionsOf returns an editor of object's conditions.
func ConditionsOf(object v1alpha1.Object) Conditions {
	return Conditions{List: &object.GetCommonStatus().Conditions, Generation: object.GetGeneration()}
}

// Set sets a condition to true or false.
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

// SetReady sets Ready and Stalled by problem or, if that is nil, to ready for the reason given.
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

// StillStalled returns the problem that an earlier pass found in this same spec, if it has one of reasons.
func (c Conditions) StillStalled(reasons ...string) *Problem {
	stalled := meta.FindStatusCondition(*c.List, v1alpha1.ConditionStalled)
	if stalled == nil || stalled.ObservedGeneration != c.Generation || !slices.Contains(reasons, stalled.Reason) {
		return nil
	}
	return &Problem{Reason: stalled.Reason, Message: stalled.Message, Stalled: true}
}

// Clip shortens a message that is too long for status and events.
func Clip(message string) string { return ClipTo(message, maxMessage) }

// ClipTo shortens a message to so many bytes. Doing so again changes nothing.
func ClipTo(message string, limit int) string {
	const ellipsis = "..."
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit-len(ellipsis)], "") + ellipsis
}

// Plain keeps text that others wrote from steering a terminal.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Some lists the first few of names, and counts the rest.
func Some(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Count returns n with its noun, such as "1 pod" or "3 pods".
func Count[N int | int32](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
