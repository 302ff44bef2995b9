package control

import (
	"context"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// Kubernetes takes most of a minute to mark the pods of a dead node as not ready. Every target's Service leads to every
// replica, so one dead node would fail a share of all connections in the cluster for that long. The controller
// therefore pings the replicas itself.
const (
	// PingInterval is how often to call Ping, and how long a replica has to answer.
	PingInterval = time.Second
	// maxMissedPings is how many pings in a row a replica must miss to count as unreachable.
	maxMissedPings = 3
)

// Ping pings the ready replicas of gateways once. It reports whether that has changed which of them are reachable.
func (r *Replicas) Ping(ctx context.Context, gateways []string) (changed bool) {
	var ready []corev1.Pod
	for _, gateway := range gateways {
		replicas, err := r.List(ctx, gateway)
		if err != nil {
			return false
		}
		for _, replica := range replicas {
			if pods.Ready(&replica) {
				ready = append(ready, replica)
			}
		}
	}
	answered := make([]bool, len(ready))
	var pings sync.WaitGroup
	for i := range ready {
		pings.Go(func() { answered[i] = r.answers(ctx, &ready[i]) })
	}
	pings.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	missed := map[types.UID]int{}
	for i, replica := range ready {
		if !answered[i] {
			missed[replica.UID] = r.missedPings[replica.UID] + 1
		}
		wasReachable := r.missedPings[replica.UID] < maxMissedPings
		if isReachable := missed[replica.UID] < maxMissedPings; isReachable != wasReachable {
			log.FromContext(ctx).Info("a gateway replica has changed", "replica", replica.Name, "reachable", isReachable)
			changed = true
		}
	}
	r.missedPings = missed
	return changed
}

// Reachable reports false for a replica that Kubernetes shows as ready, but that has stopped answering pings.
func (r *Replicas) Reachable(replica *corev1.Pod) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.missedPings[replica.UID] < maxMissedPings
}

// answers takes any response as an answer, even the 404 of a replica from an older release.
func (r *Replicas) answers(ctx context.Context, replica *corev1.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, PingInterval)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, urlOf(replica)+PingPath, nil)
	if err != nil {
		return false
	}
	response, err := r.http.Do(request)
	if err != nil {
		return false
	}
	return response.Body.Close() == nil
}
