package power

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Woke is a wait condition. It is done once a Wake has taken effect and Running is done, and it fails when Running
// does.
func Woke(target v1alpha1.Sleepable) (done bool, err error) {
	if len(target.GetPowerStatus().Woken) > 0 && AwakeReason(target) != v1alpha1.ReasonWoken {
		return false, nil
	}
	return Running(target)
}

// Running is a wait condition. It is done once target is Running, Dozing, Scheduled or Completed. It fails if target
// has failed, or is awake but has nothing to run.
func Running(target v1alpha1.Sleepable) (done bool, err error) {
	switch status := target.GetPowerStatus(); status.State {
	case v1alpha1.StateRunning, v1alpha1.StateDozing, v1alpha1.StateScheduled, v1alpha1.StateCompleted:
		return true, nil
	case v1alpha1.StateFailed:
		return false, fmt.Errorf("%s did not start: %s", NameOf(target), health.Plain(status.Why))
	case v1alpha1.StateStopped:
		if meta.IsStatusConditionTrue(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake) {
			return false, errors.New(Summary(target))
		}
	default:
	}
	return false, nil
}

// Slept is a wait condition. It is done once a Sleep has taken effect, and fails with the cause if the controller has
// declined it.
func Slept(target v1alpha1.Sleepable) (done bool, err error) {
	status := target.GetPowerStatus()
	if status.SleepRequest != nil || status.State == v1alpha1.StateFallingAsleep {
		return false, nil
	}
	if status.State == v1alpha1.StateAsleep {
		return true, nil
	}
	// A kind without a backend has no clients, so the advice about keeping them out would not apply.
	hasClients := kinds.Of(target).Backend != nil
	reason := AwakeReason(target)
	if !hasClients || reason != v1alpha1.ReasonInUse && reason != v1alpha1.ReasonUnused {
		return false, fmt.Errorf("the sleep of %s was called off: %s", NameOf(target), WhyAwake(target))
	}
	return false, fmt.Errorf(
		"the sleep was called off: %s; a waiting client always wins, so to keep clients out, run: dormouse suspend -n %s %s",
		Summary(target), target.GetNamespace(), target.GetName())
}

// AwakeReason returns the reason of target's Awake condition, or "".
func AwakeReason(target v1alpha1.Sleepable) string {
	if awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake); awake != nil {
		return awake.Reason
	}
	return ""
}

// WhyAwake returns the message of target's Awake condition. It differs from status.why, which may describe a start in
// progress.
func WhyAwake(target v1alpha1.Sleepable) string {
	if awake := meta.FindStatusCondition(target.GetCommonStatus().Conditions, v1alpha1.ConditionAwake); awake != nil {
		return health.Plain(awake.Message)
	}
	return ""
}

// NameOf names target as the command line does, such as application/shop.
func NameOf(target v1alpha1.Sleepable) string {
	kind := kinds.Of(target)
	return cmp.Or(kind.DisplayName, strings.ToLower(kind.Name())) + "/" + target.GetName()
}

// Summary returns target's name, state and status.why on one line.
func Summary(target v1alpha1.Sleepable) string {
	status := target.GetPowerStatus()
	return health.Plain(fmt.Sprintf("%s is %s: %s", NameOf(target), status.State, status.Why))
}
