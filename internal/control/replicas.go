package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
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
	"dormouse.dev/dormouse/internal/pods"
)

const (
	gatewayIndex = "gateway"
	askTimeout   = 2 * time.Second
	// silencePause spares the reconcilers from each waiting out a replica that hangs.
	silencePause = 3 * time.Second
)

// Replicas questions the replicas of the gateways in one namespace.
type Replicas struct {
	cache     client.Reader
	namespace string
	clock     clock.PassiveClock
	http      *http.Client

	mu sync.Mutex
	// known is, for each gateway, its replicas as last seen.
	known       map[string]roster
	silentUntil map[types.UID]time.Time
}

type roster struct {
	members []types.UID
	// complete is since when no replica has vanished with its memory of use.
	complete time.Time
}

// NewReplicas finds replicas in cache, which IndexReplicas must have prepared.
func NewReplicas(cache client.Reader, namespace string, identity *tls.Config, clock clock.PassiveClock) *Replicas {
	return &Replicas{
		cache: cache, namespace: namespace, clock: clock,
		http: &http.Client{Timeout: askTimeout, Transport: &http.Transport{
			TLSClientConfig: identity, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		}},
		known: map[string]roster{}, silentUntil: map[types.UID]time.Time{},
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
	if err := r.cache.List(ctx, &list, client.UnsafeDisableDeepCopy, client.InNamespace(r.namespace), client.MatchingFields{gatewayIndex: gateway}); err != nil {
		return nil, err
	}
	replicas := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Status.PodIP == "" || pods.Finished(&pod) })
	slices.SortFunc(replicas, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return replicas, nil
}

// Usage returns what all replicas together know of a route's use. It fails if any is silent.
func (r *Replicas) Usage(ctx context.Context, route *v1alpha1.WakeRoute) (Usage, error) {
	replicas, witnessedFor, err := r.witnesses(ctx, route)
	if err != nil {
		return Usage{}, err
	}
	total := Usage{IdleFor: witnessedFor, SilentFor: math.MaxInt64}
	for i := range replicas {
		usage, err := ask[Usage](ctx, r, &replicas[i], route, AskUsage, struct{}{})
		if err != nil {
			return Usage{}, err
		}
		total = total.Merge(usage)
	}
	return total, nil
}

// Drain reports whether every replica agrees to a sleep, and has stopped dialling.
func (r *Replicas) Drain(ctx context.Context, route *v1alpha1.WakeRoute, drain Drain) (bool, error) {
	replicas, witnessedFor, err := r.witnesses(ctx, route)
	if err != nil || !drain.Force && witnessedFor < drain.Limits.After {
		return false, err
	}
	return askAll(ctx, r, replicas, route, AskDrain, drain)
}

// Listening reports whether each of replicas has bound the route's ports.
func (r *Replicas) Listening(ctx context.Context, replicas []corev1.Pod, route *v1alpha1.WakeRoute) (bool, error) {
	return askAll(ctx, r, replicas, route, AskListening, route.Status.Listeners)
}

// witnesses returns a route's replicas, and for how long they are known to have seen all use.
// A new leader cannot know who vanished before its time, so it starts from zero too.
func (r *Replicas) witnesses(ctx context.Context, route *v1alpha1.WakeRoute) ([]corev1.Pod, time.Duration, error) {
	if route.Status.Gateway == nil {
		return nil, 0, errors.New("no gateway has been chosen yet")
	}
	gateway := route.Status.Gateway.Name
	r.mu.Lock()
	defer r.mu.Unlock()
	replicas, err := r.List(ctx, gateway)
	if err != nil {
		return nil, 0, err
	}
	if len(replicas) == 0 {
		return nil, 0, fmt.Errorf("%s has no replica", gateway)
	}
	current := roster{complete: r.known[gateway].complete}
	for i := range replicas {
		current.members = append(current.members, replicas[i].UID)
	}
	for _, member := range r.known[gateway].members {
		if !slices.Contains(current.members, member) {
			current.complete = time.Time{}
			delete(r.silentUntil, member)
		}
	}
	if current.complete.IsZero() {
		current.complete = r.clock.Now()
	}
	r.known[gateway] = current
	return replicas, r.clock.Since(current.complete), nil
}

func askAll[Q Question](ctx context.Context, r *Replicas, replicas []corev1.Pod, route *v1alpha1.WakeRoute, name string, question Q) (bool, error) {
	for i := range replicas {
		if yes, err := ask[bool](ctx, r, &replicas[i], route, name, question); !yes || err != nil {
			return false, err
		}
	}
	return true, nil
}

func ask[A Answer, Q Question](ctx context.Context, r *Replicas, replica *corev1.Pod, route *v1alpha1.WakeRoute, name string, question Q) (answer A, err error) {
	silent := fmt.Errorf("gateway replica %s does not answer", replica.Name)
	if r.paused(replica.UID) {
		return answer, silent
	}
	body, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	url := "https://" + net.JoinHostPort(replica.Status.PodIP, strconv.Itoa(Port)) + "/v1/routes/" + string(route.UID) + "/" + name
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := r.http.Do(request)
	if err != nil {
		log.FromContext(ctx).Info("a gateway replica does not answer", "replica", replica.Name, "error", err.Error())
		r.pause(replica.UID)
		return answer, silent
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("gateway replica %s answers %s", replica.Name, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

func (r *Replicas) paused(replica types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clock.Now().Before(r.silentUntil[replica])
}

func (r *Replicas) pause(replica types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.silentUntil[replica] = r.clock.Now().Add(silencePause)
}
