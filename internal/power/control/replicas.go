package control

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	gatewayIndex = "gateway"
	// lostAfter is how long a replica must have been unready before its failure to answer is ignored. This covers a
	// dead node, whose pods stay in the API. By then no Service has sent it traffic for that long. It is still asked
	// once per lostAfter.
	lostAfter = 30 * time.Second
)

// Replicas queries the replicas of the gateways in one namespace.
type Replicas struct {
	cache     client.Reader
	namespace string
	*caller

	// missedPings counts the pings in a row that each replica has not answered. The caller's lock covers it too.
	missedPings map[types.UID]int
}

// NewReplicas returns a Replicas that finds the gateways' pods in cache. IndexReplicas must have been called on that
// cache.
func NewReplicas(cache client.Reader, namespace string, identity *tls.Config, clock clock.PassiveClock) *Replicas {
	return &Replicas{cache: cache, namespace: namespace, caller: newCaller("gateway replica", identity, askTimeout, clock)}
}

// IndexReplicas prepares a cache for Replicas.
func IndexReplicas(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &corev1.Pod{}, gatewayIndex, func(pod client.Object) []string {
		if gateway := pod.GetLabels()[v1alpha1.LabelGateway]; gateway != "" {
			return []string{gateway}
		}
		return nil
	})
}

// List returns every replica that could be carrying connections, those that are shutting down included.
func (r *Replicas) List(ctx context.Context, gateway string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := r.cache.List(
		ctx,
		&list,
		client.UnsafeDisableDeepCopy,
		client.InNamespace(r.namespace),
		client.MatchingFields{gatewayIndex: gateway},
	)
	if err != nil {
		return nil, err
	}
	replicas := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Status.PodIP == "" || pods.Finished(&pod) })
	slices.SortFunc(replicas, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return replicas, nil
}

// All returns the replicas of every gateway. They belong to the cache, and must not be changed.
func (r *Replicas) All(ctx context.Context) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := r.cache.List(ctx, &list, client.UnsafeDisableDeepCopy, client.InNamespace(r.namespace), client.HasLabels{v1alpha1.LabelGateway})
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pods.Finished(&pod) }), err
}

// Usage returns the combined usage of a route over all replicas. It fails if a replica does not answer, unless that
// replica has been unready for longer than lostAfter.
func (r *Replicas) Usage(ctx context.Context, route *v1alpha1.WakeRoute) (Usage, error) {
	answers, err := collectAnswers[Usage](ctx, r, route, AskUsage, struct{}{})
	total := Usage{IdleFor: math.MaxInt64, SilentFor: math.MaxInt64}
	for _, usage := range answers {
		total = total.Merge(usage)
	}
	return total, err
}

// Drain reports whether every replica agrees to a sleep, and has stopped dialling.
func (r *Replicas) Drain(ctx context.Context, route *v1alpha1.WakeRoute, drain Drain) (bool, error) {
	answers, err := collectAnswers[bool](ctx, r, route, AskDrain, drain)
	return err == nil && !slices.Contains(answers, false), err
}

// Listening reports whether each of replicas has bound the route's ports.
func (r *Replicas) Listening(ctx context.Context, replicas []corev1.Pod, route *v1alpha1.WakeRoute) (bool, error) {
	return allAgree(ctx, r, replicas, route, AskListening, route.Status.Listeners)
}

// collectAnswers returns the answer of every replica that may have carried the route's traffic. It fails unless at least
// one answers.
func collectAnswers[A Answer, Q Question](
	ctx context.Context,
	r *Replicas,
	route *v1alpha1.WakeRoute,
	name string,
	question Q,
) (answers []A, err error) {
	if route.Status.Gateway == nil {
		return nil, errors.New("no gateway has been chosen yet")
	}
	replicas, err := r.List(ctx, route.Status.Gateway.Name)
	if err != nil {
		return nil, err
	}
	for i := range replicas {
		answer, err := ask[A](ctx, r, &replicas[i], route, name, question)
		if err == nil {
			answers = append(answers, answer)
		} else if !r.longUnready(&replicas[i]) {
			return nil, err
		}
	}
	if len(answers) == 0 {
		return nil, fmt.Errorf("%s has no replica", route.Status.Gateway.Name)
	}
	return answers, nil
}

// longUnready reports whether replica has been unready for longer than lostAfter. It ignores the deletion timestamp,
// because a replica that is shutting down gracefully stays Ready and still carries connections.
func (r *Replicas) longUnready(replica *corev1.Pod) bool {
	return slices.ContainsFunc(replica.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady &&
			condition.Status != corev1.ConditionTrue &&
			r.clock.Since(condition.LastTransitionTime.Time) > lostAfter
	})
}

// allAgree reports whether every one of replicas answers yes.
func allAgree[Q Question](
	ctx context.Context,
	r *Replicas,
	replicas []corev1.Pod,
	route *v1alpha1.WakeRoute,
	name string,
	question Q,
) (bool, error) {
	for i := range replicas {
		if yes, err := ask[bool](ctx, r, &replicas[i], route, name, question); !yes || err != nil {
			return false, err
		}
	}
	return true, nil
}

func ask[A Answer, Q Question](
	ctx context.Context,
	r *Replicas,
	replica *corev1.Pod,
	route *v1alpha1.WakeRoute,
	name string,
	question Q,
) (answer A, err error) {
	pause := silencePause
	if r.longUnready(replica) {
		pause = lostAfter
	}
	err = r.post(ctx, replica, "/v1/routes/"+string(route.UID)+"/"+name, pause, question, &answer)
	return answer, err
}
