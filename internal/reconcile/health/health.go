// Package health turns what went wrong into the conditions that kstatus reads.
package health

import (
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Problem is a reason not to be Ready. Its message names the cause and the remedy.
type Problem struct {
	Reason, Message string
	// Stalled means that waiting will not help: a person must act.
	Stalled bool
	// Cause is the underlying error, if From has recorded one.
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

// Stalled returns a problem that a person must fix.
func Stalled(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// Found returns those of problems that are not nil.
func Found(problems ...*Problem) []*Problem {
	return slices.DeleteFunc(problems, func(problem *Problem) bool { return problem == nil })
}

// Unobserved wraps a failure to read what, and returns nil if err is nil. A condition with this problem becomes Unknown
// instead of False.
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
	// conflict is the latest write conflict.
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

// Conflicted reports whether a write has conflicted. What the reconcile observed is then stale, and should not be
// written to status.
func (r *Report) Conflicted() bool { return r.conflict != nil }

// Failure returns the errors that are worth a retry with back-off.
func (r *Report) Failure() error { return errors.Join(r.failures...) }

// Worst returns the first stalled problem or, if there is none, the first problem. It returns nil if there are no
// problems.
func (r *Report) Worst() *Problem {
	if len(r.problems) == 0 {
		return nil
	}
	for _, problem := range r.problems {
		if problem.Stalled {
			return problem
		}
	}
	return r.problems[0]
}
