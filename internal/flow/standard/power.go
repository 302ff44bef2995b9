package standard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/power"
)

type powerRequest struct {
	carried
	patient
	Kind      string `json:"kind" default:"Application"`
	Name      string `json:"name" required:"true"`
	Namespace string `json:"namespace" description:"Defaults to the flow's."`
	Wait      bool   `json:"wait" default:"true"`
}

type wakeRequest struct {
	powerRequest
	ForSeconds int64 `json:"forSeconds" minimum:"0" maximum:"31536000" description:"How long to hold it awake. Defaults to its idle time, or else to an hour."`
}

type powered struct {
	carried
	State string `json:"state"`
}

func actor(n *component.Node, api *cluster) string {
	return "flow/" + api.namespace + "/" + component.InstanceOf(n).Flow()
}

func wake(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in wakeRequest) (powered, error) {
		return in.change(ctx, api, "wake", func(target v1alpha1.Sleeper) error {
			length, status := time.Hour, target.GetPowerStatus()
			if idle := target.GetPowerSpec().Sleep; idle != nil {
				length = idle.After.Or(length)
			}
			length = cmp.Or(time.Duration(in.ForSeconds)*time.Second, length)
			status.Woken = power.Hold(status.Woken, v1alpha1.Override{Actor: actor(n, api), Until: power.Until(time.Now(), length)})
			return nil
		}, func(target v1alpha1.Sleeper) (bool, error) {
			switch status := target.GetPowerStatus(); {
			case len(status.Woken) > 0 && awakeReason(target) != v1alpha1.ReasonWoken:
				return false, nil
			case status.State == v1alpha1.StateFailed:
				return false, fmt.Errorf("%s %s did not start: %s", in.Kind, in.Name, status.Why)
			default:
				return status.State == v1alpha1.StateRunning || status.State == v1alpha1.StateScheduled || status.State == v1alpha1.StateCompleted, nil
			}
		})
	})
	return nil
}

func sleep(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in powerRequest) (powered, error) {
		return in.change(ctx, api, "fall asleep", func(target v1alpha1.Sleeper) error {
			spec, status := target.GetPowerSpec(), target.GetPowerStatus()
			if spec.Sleep == nil {
				return fmt.Errorf("%s %s has no spec.sleep, so nothing would wake it; add that", in.Kind, in.Name)
			}
			status.Woken, status.SleepRequest = power.Release(status.Woken, actor(n, api)), &v1alpha1.SleepRequest{Actor: actor(n, api)}
			if decision := power.Decide(power.Inputs{Now: time.Now(), Spec: spec, Status: *status}); !decision.MaySleep {
				return fmt.Errorf("%s %s cannot sleep now, as it is %s", in.Kind, in.Name, decision.Message)
			}
			return nil
		}, func(target v1alpha1.Sleeper) (bool, error) {
			status := target.GetPowerStatus()
			if status.SleepRequest == nil && status.State != v1alpha1.StateFallingAsleep && status.State != v1alpha1.StateAsleep {
				return false, fmt.Errorf("the sleep of %s %s was called off: %s", in.Kind, in.Name, status.Why)
			}
			return status.SleepRequest == nil && status.State == v1alpha1.StateAsleep, nil
		})
	})
	return nil
}

// change edits the overrides in the target's status, and waits for the effect.
func (in powerRequest) change(ctx context.Context, api *cluster, verb string, edit func(v1alpha1.Sleeper) error, done func(v1alpha1.Sleeper) (bool, error)) (powered, error) {
	known, _ := scheme().New(v1alpha1.GroupVersion.WithKind(in.Kind))
	empty, sleeps := known.(v1alpha1.Sleeper)
	if !sleeps {
		return powered{}, invalid(fmt.Errorf("kind: %q is not a kind of Dormouse's that sleeps; write it as in a manifest, such as Application", in.Kind))
	}
	target := empty
	reload := func(ctx context.Context) error {
		target = empty.DeepCopyObject().(v1alpha1.Sleeper)
		return api.Get(ctx, client.ObjectKey{Namespace: cmp.Or(in.Namespace, api.namespace), Name: in.Name}, target)
	}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := reload(ctx); err != nil {
			return err
		}
		patch := client.MergeFromWithOptions(target.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
		if err := edit(target); err != nil {
			return err
		}
		return api.Status().Patch(ctx, target, patch)
	})
	if err == nil && in.Wait {
		err = in.until(ctx, fmt.Sprintf("%s %s did not %s", in.Kind, in.Name, verb), func(ctx context.Context) (bool, error) {
			if err := reload(ctx); err != nil {
				return false, err
			}
			return done(target)
		})
	}
	return powered{in.carried, string(target.GetPowerStatus().State)}, err
}
