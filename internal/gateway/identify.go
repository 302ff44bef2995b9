//go:build linux

package gateway

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/power/access"
)

// The kubelet reports a pod's address only after it has started all of the pod's containers and run their postStart
// hooks. Until then, the pod's connections come from an address that the API server does not know.

// startingRecheck is how often a client that is still unknown after identifyTimeout is looked up again.
const startingRecheck = 250 * time.Millisecond

// awaitIdentity waits for an unknown address to be reported as that of an allowed pod. It keeps waiting for as long as
// any allowed pod is starting, up to the hold timeout, and otherwise returns a refusal.
func (c *connection) awaitIdentity(client net.Conn) refusal {
	if !c.unidentified.acquire(c.target, c.Limits.unidentified()) {
		c.reportRefusal()
		return refusedDenied
	}
	defer c.unidentified.release(c.target)
	ctx, cancel := context.WithTimeout(c.lifetime, c.target.view.Load().holdTimeout)
	defer cancel()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	stopWatching := relay.WatchPresence(client, func(presence relay.Presence) {
		if presence == relay.Gone {
			end(errClientLeft)
		}
	})
	defer stopWatching()

	from := c.source.address()
	c.awaitPod(ctx, from.Addr())
	for {
		view := c.target.view.Load()
		known := c.identify(from)
		c.source = known
		if known.Pod == nil {
			if hooked := c.postStartHookSource(from); hooked != nil && hooked.grant(view, c.port) != access.Denied {
				c.source = hooked
			}
		}
		if c.admit(view) {
			return ""
		}
		if known.Pod != nil || ctx.Err() != nil || c.hasLeft(relay.PresenceOf(client)) || !c.allowedPodIsStarting(view, from) {
			c.reportRefusal()
			return refusedDenied
		}
		select {
		case <-ctx.Done():
		case <-time.After(startingRecheck):
		}
	}
}

func (c *connection) asSource(pod directory.Starting, from netip.AddrPort) *networkSource {
	return &networkSource{Client: access.Client{Address: from.Addr(), Pod: pod.Identity}, port: from.Port(), directory: c.directory}
}

func (c *connection) allowedPodIsStarting(view *view, from netip.AddrPort) bool {
	return slices.ContainsFunc(c.directory.Starting(from.Addr()), func(pod directory.Starting) bool {
		return c.asSource(pod, from).grant(view, c.port) != access.Denied
	})
}

// postStartHookSource returns a source that stands for all the pods that may have the address from, provided that one
// of them has a postStart hook. Otherwise it returns nil. Waiting for that pod's address could deadlock, because the
// hook that delays it may be this very client.
func (c *connection) postStartHookSource(from netip.AddrPort) source {
	candidates := c.directory.Candidates(from.Addr())
	at := slices.IndexFunc(candidates, func(pod directory.Starting) bool { return pod.HasPostStartHook })
	if at < 0 {
		return nil
	}
	one := oneOfSource{networkSource: c.asSource(candidates[at], from)}
	for _, pod := range candidates {
		one.candidates = append(one.candidates, c.asSource(pod, from))
	}
	return one
}

// oneOfSource is a client that is known only to be one of several pods. It is named after the most likely one, and is
// allowed only what all of them are allowed.
type oneOfSource struct {
	*networkSource
	candidates []*networkSource
}

func (s oneOfSource) grant(view *view, port *v1alpha1.RoutePort) access.Grant {
	least := access.Active
	for _, candidate := range s.candidates {
		least = min(least, candidate.grant(view, port))
	}
	return least
}

func (s oneOfSource) mayReach(view *view, port *v1alpha1.RoutePort, pod labels.Set) bool {
	return !slices.ContainsFunc(s.candidates, func(candidate *networkSource) bool { return !candidate.mayReach(view, port, pod) })
}
