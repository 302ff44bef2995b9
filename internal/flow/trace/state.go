package trace

import "dormouse.dev/dormouse/internal/flow/component"

// State is the outcome of a run so far.
type State string

// These are the states of a run.
const (
	// Running means that a step is waiting in the store, or is being run.
	Running   State = "Running"
	Succeeded State = "Succeeded"
	// SucceededAfterRetry means that a stored step failed, and that the run went well once that was retried.
	SucceededAfterRetry State = "SucceededAfterRetry"
	// Failed holds as soon as one step has failed, even while others are waiting.
	Failed State = "Failed"
	// Unknown means that nothing is known to have failed, but the store could not say whether steps are left.
	Unknown State = "Unknown"
)

// stands reports whether a failure in a part still counts against its run. A stored step that was cancelled is run
// again by itself. One that was retried is listed by the store if it fails again.
func stands(failure *component.Failure, part *Run, retried bool) bool {
	return !part.OfStoredStep || !retried && failure.Code != component.CodeCancelled
}

// decide returns the state of a run whose parts have been merged.
func decide(run *Run) State {
	switch {
	case len(run.Failures) > 0:
		return Failed
	case run.Waiting > 0:
		return Running
	case run.Retried > 0:
		return SucceededAfterRetry
	}
	return Succeeded
}

// Doubt takes back the success of durable runs, when the store could not be read in full.
func Doubt(runs []Run) {
	for i := range runs {
		if runs[i].State == Succeeded || runs[i].State == SucceededAfterRetry {
			runs[i].State = Unknown
		}
	}
}
