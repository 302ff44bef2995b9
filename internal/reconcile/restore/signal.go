package restore

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// OfFiring returns the State that keeps a finished FlowSignal from firing again after a restore.
func OfFiring(signal *v1alpha1.FlowSignal) (State, error) {
	digest, err := children.Digest(&signal.Spec)
	run := Run{Result: v1alpha1.RunFailed, Digest: digest}
	if meta.IsStatusConditionTrue(signal.Status.Conditions, v1alpha1.ConditionReady) {
		run.Result = v1alpha1.RunSucceeded
	}
	return State{Origin: signal.UID, Runs: map[string]Run{signal.Name: run}}, err
}

// EarlierFiring returns how a restored signal ended before its backup. It returns "" for one that is yet to fire.
func EarlierFiring(signal *v1alpha1.FlowSignal) v1alpha1.RunResult {
	kept := Of(signal)
	run := kept.Runs[signal.Name]
	if kept.Origin == signal.UID || !ended(run.Result) {
		return ""
	}
	if digest, err := children.Digest(&signal.Spec); err != nil || digest != run.Digest {
		return ""
	}
	return run.Result
}
