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
	withContext
	waitTimeout
	Kind      string `json:"kind" default:"Application"`
	Name      string `json:"name" required:"true"`
	Namespace string `json:"namespace" description:"Defaults to the flow's."`
	Wait      bool   `json:"wait" default:"true"`
}

type wakeRequest struct {
	powerRequest
	ForSeconds int64 `json:"forSeconds" minimum:"0" maximum:"31536000" description:"How long to hold it awake. Defaults to its idle time, or else to an hour."`
}

type powerResult struct {
	withContext
	State string `json:"state"`
}

// actor returns the name under which the flow's overrides appear in the target's status.
func actor(n *component.Node, api *cluster) string {
	return "flow/" + api.namespace + "/" + component.InstanceOf(n).Flow()
}

func wake(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in wakeRequest) (powerResult, error) {
		return in.change(ctx, api, "wake", func(target v1alpha1.Sleepable) error {
			length := time.Hour
			if idle := target.GetPowerSpec().Sleep; idle != nil {
				length = idle.After.Or(length)
			}
			request := power.Request{Actor: actor(n, api), Length: cmp.Or(time.Duration(in.ForSeconds)*time.Second, length)}
			request.Wake(target, time.Now())
			return nil
		}, power.Woke)
	})
	return nil
}

func sleep(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in powerRequest) (powerResult, error) {
		return in.change(ctx, api, "fall asleep", func(target v1alpha1.Sleepable) error {
			request := power.Request{Actor: actor(n, api)}
			return request.Sleep(target, time.Now())
		}, power.Slept)
	})
	return nil
}

// change edits the overrides in the target's status and, if in.Wait is set, waits until done reports true.
func (in powerRequest) change(
	ctx context.Context,
	api *cluster,
	verb string,
	edit func(v1alpha1.Sleepable) error,
	done func(v1alpha1.Sleepable) (bool, error),
) (powerResult, error) {
	known, _ := scheme().New(v1alpha1.GroupVersion.WithKind(in.Kind))
	empty, sleeps := known.(v1alpha1.Sleepable)
	if !sleeps {
		return powerResult{}, invalid(fmt.Errorf(
			"kind: %q is not a kind of Dormouse's that sleeps; write it as in a manifest, such as Application",
			in.Kind))
	}
	target := empty
	reload := func(ctx context.Context) error {
		target = empty.DeepCopyObject().(v1alpha1.Sleepable)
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
	return powerResult{in.withContext, string(target.GetPowerStatus().State)}, err
}
