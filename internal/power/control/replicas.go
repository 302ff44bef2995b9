package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	gatewayIndex = "gateway"
	askTimeout   = 2 * time.Second
	// silencePause is how long a replica that did not answer is skipped, so that not every reconcile waits for its
	// timeout.
	silencePause = 3 * time.Second
	// lostAfter is how long a replica must have been unready before its failure to answer is ignored. This covers a
	// dead node, whose pods stay in the API. By then no Service has sent it traffic for that long. It is still asked
	// once per lostAfter.
	lostAfter = 30 * time.Second
)

// Replicas queries the replicas of the gateways in one namespace.
type Replicas struct {
	cache     client.Reader
	namespace string
	clock     clock.PassiveClock
	http      *http.Client

	mu          sync.Mutex
	silentUntil map[types.UID]time.Time
	// missedPings counts the pings in a row that each replica has not answered.
	missedPings map[types.UID]int
}

// NewReplicas returns a Replicas that finds the gateways' pods in cache. IndexReplicas must have been called on that
// cache.
func NewReplicas(cache client.Reader, namespace string, identity *tls.Config, clock clock.PassiveClock) *Replicas {
	return &Replicas{
		cache: cache, namespace: namespace, clock: clock,
		http: &http.Client{Timeout: askTimeout, Transport: &http.Transport{
			TLSClientConfig: identity, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		}},
		silentUntil: map[types.UID]time.Time{},
	}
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
	silent := fmt.Errorf("gateway replica %s does not answer", replica.Name)
	if r.paused(replica.UID) {
		return answer, silent
	}
	body, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	url := urlOf(replica) + "/v1/routes/" + string(route.UID) + "/" + name
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := r.http.Do(request)
	if err != nil {
		log.FromContext(ctx).Info("a gateway replica does not answer", "replica", replica.Name, "error", err.Error())
		r.pause(replica)
		return answer, silent
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("gateway replica %s answers %s", replica.Name, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

func urlOf(replica *corev1.Pod) string {
	return "https://" + net.JoinHostPort(replica.Status.PodIP, strconv.Itoa(Port))
}

func (r *Replicas) paused(replica types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clock.Now().Before(r.silentUntil[replica])
}

func (r *Replicas) pause(replica *corev1.Pod) {
	length := silencePause
	if r.longUnready(replica) {
		length = lostAfter
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	maps.DeleteFunc(r.silentUntil, func(_ types.UID, until time.Time) bool { return until.Before(now) })
	r.silentUntil[replica.UID] = now.Add(length)
}
