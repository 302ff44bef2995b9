package console

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// outcomeTimeout is how long an action waits for the controller to take it up.
const outcomeTimeout = 20 * time.Second

type powerRequest struct {
	Verb   string `json:"verb"`
	Reason string `json:"reason"`
	// Seconds is zero for the verb's default.
	Seconds uint32 `json:"seconds"`
}

// outcome is what has come of an action that was stored.
type outcome struct {
	// Warning says why it has not had its effect, if it has not.
	Warning string `json:"warning,omitempty"`
}

// power does the same as dormouse wake, sleep, suspend or resume. It waits until the controller has taken the change up or
// declined it. The page sees the rest through its watch.
func (c *caller) power(request *http.Request, body powerRequest) (outcome, error) {
	ctx := request.Context()
	target, err := objectAs[v1alpha1.Sleepable](c, request, "does not sleep")
	if err != nil {
		return outcome{}, err
	}
	by := power.Request{Reason: body.Reason, Length: time.Duration(body.Seconds) * time.Second}
	by.Actor, err = kube.WhoAmI(ctx, c.Cluster)
	if err != nil {
		return outcome{}, err
	}
	edit := func(target v1alpha1.Sleepable, now time.Time) error { return applyVerb(body.Verb, &by, target, now) }
	target, err = c.Cluster.EditStatus(ctx, target, edit)
	if err != nil {
		return outcome{}, err
	}

	var declined error
	isTakenUp := func(target v1alpha1.Sleepable) (done bool, _ error) {
		done, declined = takenUp(body.Verb, target)
		return done || declined != nil, nil
	}
	target, err = c.Cluster.AwaitTarget(ctx, target, outcomeTimeout, isTakenUp)
	switch {
	case declined != nil:
		return outcome{}, httpError{http.StatusConflict, declined.Error()}
	case err != nil:
		return outcome{"Your request is stored, and has had no effect yet. " + power.Summary(target)}, nil //nolint:nilerr // It says so.
	case body.Verb == "suspend":
		return outcome{c.whyNotStopping(ctx, target)}, nil
	case power.AwakeReason(target) == v1alpha1.ReasonSuspended && body.Verb != "wake":
		return outcome{"It stays stopped, as it is " + power.WhyAwake(target) + "."}, nil
	}
	return outcome{}, nil
}

func decisionOf(target v1alpha1.Sleepable, now time.Time) power.Decision {
	return power.Decide(power.Inputs{Now: now, Spec: target.GetPowerSpec(), Status: *target.GetPowerStatus()})
}

func applyVerb(verb string, by *power.Request, target v1alpha1.Sleepable, now time.Time) error {
	switch verb {
	case "wake":
		// Over somebody else's suspension, a wake with no length would hold for ever.
		others := target.DeepCopyObject().(v1alpha1.Sleepable)
		by.Resume(others, false)
		if decision := decisionOf(others, now); decision.Mode == power.Stopped && by.Length == 0 {
			return httpError{http.StatusConflict, "it is " + decision.Message + "; to run it all the same, press Keep awake"}
		}
		by.Wake(target, now)
	case "suspend":
		by.Suspend(target, now)
	case "resume", "resume-all":
		by.Resume(target, verb == "resume-all")
	case "sleep":
		if err := by.Sleep(target, now); err != nil {
			return httpError{http.StatusConflict, err.Error()}
		}
	default:
		return httpError{http.StatusBadRequest, fmt.Sprintf("%q is none of wake, sleep, suspend, resume and resume-all", verb)}
	}
	return nil
}

// takenUp reports whether the controller has acted on a verb, and fails if it has declined it.
func takenUp(verb string, target v1alpha1.Sleepable) (bool, error) {
	status := target.GetPowerStatus()
	if verb == "sleep" {
		if status.SleepRequest == nil && status.State == v1alpha1.StateFallingAsleep && power.AwakeReason(target) != v1alpha1.ReasonWoken {
			return true, nil
		}
		return power.Slept(target)
	}
	// The reasons that overrides give are the ones that can be foreseen.
	isOverride := func(reason string) bool { return reason == v1alpha1.ReasonWoken || reason == v1alpha1.ReasonSuspended }
	wanted, have := decisionOf(target, time.Now()).Reason, power.AwakeReason(target)
	return have == wanted || have == v1alpha1.ReasonSleepUnsafe || !isOverride(wanted) && !isOverride(have), nil
}

// whyNotStopping names what keeps something running although it is suspended, or returns "".
func (c *caller) whyNotStopping(ctx context.Context, target v1alpha1.Sleepable) string {
	var obstacles []string
	for _, part := range append(c.membersOf(ctx, target), target) {
		if reason := power.AwakeReason(part); reason == v1alpha1.ReasonWoken && len(part.GetPowerStatus().Woken) > 0 {
			obstacles = append(obstacles, power.NameOf(part)+" is "+decisionOf(part, time.Now()).Message)
		} else if reason == v1alpha1.ReasonSleepUnsafe {
			obstacles = append(obstacles, power.NameOf(part)+" "+power.WhyAwake(part))
		}
	}
	if len(obstacles) == 0 {
		return ""
	}
	return "Your suspension is stored, but " + strings.Join(obstacles, ", and ") + ". It stops once that has ended."
}

// membersOf returns those members of an Environment that can sleep, and that the caller may read.
func (c *caller) membersOf(ctx context.Context, target v1alpha1.Sleepable) (members []v1alpha1.Sleepable) {
	env, isEnvironment := target.(*v1alpha1.Environment)
	if !isEnvironment {
		return nil
	}
	for _, ref := range env.Status.Members {
		kind := kinds.Named(ref.Kind)
		if ref.APIVersion != v1alpha1.GroupVersion.String() || !kind.Sleeps() {
			continue
		}
		member := kind.Object.DeepCopyObject().(v1alpha1.Sleepable)
		if c.Cluster.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: ref.ObjectName}, member) == nil {
			members = append(members, member)
		}
	}
	return members
}
