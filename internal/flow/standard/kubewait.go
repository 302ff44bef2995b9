package standard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

type waitTimeout struct {
	TimeoutSeconds int64 `json:"timeoutSeconds" default:"300" minimum:"1" maximum:"86400"`
}

// until calls done until it reports true, fails with an error that is not transient, or the timeout passes. It polls,
// because a watch would need more than permission to get the object. The interval grows as the wait goes on.
func (p waitTimeout) until(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	const slowest = 5 * time.Second
	limit := time.Duration(p.TimeoutSeconds) * time.Second
	start := time.Now()
	for {
		ok, err := done(ctx)
		if err == nil && ok {
			return nil
		}
		_, transient := component.Classify(classifyKube(err))
		if err != nil && !transient {
			return err
		}
		if time.Since(start) > limit {
			return component.Coded(component.CodeTimeout, fmt.Errorf("%s within %s; see its status, or raise timeoutSeconds", what, limit))
		}
		if err := engine.Sleep(ctx, min(max(pollInterval, time.Since(start)/20), slowest)); err != nil {
			return err
		}
	}
}

type waitRequest struct {
	named
	waitTimeout
	Condition string `json:"condition" default:"Ready" description:"A condition that must be True for the latest generation."`
	Until     string `json:"until" description:"In place of condition: an expression with no braces, in which $ is the object, or null once it is gone."`
}

func kubeWait(n *component.Node, _ none) error {
	onCluster(n, func(ctx context.Context, api *cluster, in waitRequest) (withObject, error) {
		result := withObject{withContext: in.withContext}
		test, err := compileQuery("until", cmp.Or(in.Until, "false"))
		if err != nil {
			return result, err
		}
		what := fmt.Sprintf("%s %s did not reach %s", in.Kind, in.Name, cmp.Or(in.Until, in.Condition))
		err = in.until(ctx, what, func(ctx context.Context) (_ bool, err error) {
			result.Object, err = api.read(ctx, in.kind, in.Name)
			if err != nil || in.Until == "" {
				return hasCondition(result.Object, in.Condition), err
			}
			met, err := test.Eval(result.Object)
			return met.Truthy(), err
		})
		return result, err
	})
	return nil
}

// hasCondition reports whether the named condition is True for the object's current generation.
func hasCondition(object value.Value, name string) bool {
	current := func(part value.Value) bool {
		observed := part.Get("observedGeneration")
		return observed.IsNull() || observed.Equal(object.Get("metadata", "generation"))
	}
	return current(object.Get("status")) &&
		slices.ContainsFunc(object.Get("status", "conditions").Items(), func(condition value.Value) bool {
			return condition.Get("type").Text() == name &&
				condition.Get("status").Text() == string(metav1.ConditionTrue) &&
				current(condition)
		})
}
