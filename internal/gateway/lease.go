//go:build linux

package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/power"
)

const defaultLease, maxLease = 10 * time.Minute, 24 * time.Hour

// leaseHandler lets a pod keep its own target awake. The pod's address is its only credential, so a program needs no
// token, RBAC role or client library.
func (g *Gateway) leaseHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /v1/keep-awake", func(response http.ResponseWriter, request *http.Request) {
		query := request.URL.Query()
		length, err := time.ParseDuration(cmp.Or(query.Get("for"), defaultLease.String()))
		if err != nil || length < time.Second || length > maxLease || len(query.Get("reason")) > 256 {
			http.Error(response, "for must be a duration from 1s to 24h, such as 10m, and reason at most 256 bytes", http.StatusBadRequest)
			return
		}
		g.changeLease(response, request, func(leases []v1alpha1.Override, actor string) []v1alpha1.Override {
			return power.WithOverride(leases, v1alpha1.Override{
				Actor:  actor,
				Reason: query.Get("reason"),
				Until:  power.Until(time.Now(), length),
			})
		})
	})
	mux.HandleFunc("DELETE /v1/keep-awake", func(response http.ResponseWriter, request *http.Request) {
		g.changeLease(response, request, power.Release)
	})
	return mux
}

func (g *Gateway) changeLease(
	response http.ResponseWriter,
	request *http.Request,
	change func(leases []v1alpha1.Override, actor string) []v1alpha1.Override,
) {
	caller, _ := netip.ParseAddrPort(request.RemoteAddr)
	pod := g.awaitPod(request.Context(), caller.Addr().Unmap())
	if pod == nil {
		http.Error(response, "only a pod can take a lease, and no pod has the address "+caller.Addr().String(), http.StatusForbidden)
		return
	}
	t := g.targetOf(pod.Workload)
	if t == nil {
		http.Error(response, "this pod belongs to nothing that sleeps, so it needs no lease", http.StatusNotFound)
		return
	}
	if !t.allowWrite() {
		http.Error(response, "too many changes; take a longer lease, and renew it less often", http.StatusTooManyRequests)
		return
	}
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var route v1alpha1.WakeRoute
		if err := g.api.Get(ctx, client.ObjectKeyFromObject(t.view.Load().WakeRoute), &route); err != nil {
			return err
		}
		route.Status.Leases = change(power.Unexpired(route.Status.Leases, time.Now()), "pod/"+pod.Name)
		return g.api.Status().Update(ctx, &route)
	})
	if err != nil {
		http.Error(response, fmt.Sprintf("the lease was not stored: %v; try again", err), http.StatusServiceUnavailable)
		return
	}
	response.WriteHeader(http.StatusNoContent)
}

func (g *Gateway) targetOf(workload directory.Workload) *target {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, t := range g.targets {
		if t.view.Load().runs(workload) {
			return t
		}
	}
	return nil
}
