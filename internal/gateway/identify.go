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

// The kubelet reports a pod's address only once it has started all its containers and run their
// postStart hooks. Until then the pod's connections come from an address that the API does not know.

// startingRecheck is how often a client that has outwaited identifyTimeout is looked for again.
const startingRecheck = 250 * time.Millisecond

// awaitIdentity lets an unknown address turn out to be a pod that may connect, or says why not.
// It waits for as long as any such pod is starting.
func (c *connection) awaitIdentity(client net.Conn) refusal {
	if !c.unidentified.take(c.target, c.Limits.unidentified()) {
		c.reportRefusal()
		return refusedDenied
	}
	defer c.unidentified.give(c.target)
	ctx, cancel := context.WithTimeout(c.alive, c.target.view.Load().holdTimeout)
	defer cancel()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer relay.WatchPresence(client, func(presence relay.Presence) {
		if presence == relay.Gone {
			end(errClientLeft)
		}
	})()

	from := c.source.address()
	c.awaitPod(ctx, from.Addr())
	for {
		view := c.target.view.Load()
		known := c.identify(from)
		c.source = known
		if known.Pod == nil {
			if hooked := c.hookedSource(from); hooked != nil && hooked.grant(view, c.port) != access.Denied {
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

// hookedSource returns the pods that from may be, if one of them is held up by a postStart hook. It returns nil otherwise.
// Waiting for that pod's address would never end, since its hook may be this very client.
func (c *connection) hookedSource(from netip.AddrPort) source {
	suspects := c.directory.Suspects(from.Addr())
	at := slices.IndexFunc(suspects, func(pod directory.Starting) bool { return pod.Hooked })
	if at < 0 {
		return nil
	}
	one := oneOfSource{networkSource: c.asSource(suspects[at], from)}
	for _, pod := range suspects {
		one.suspects = append(one.suspects, c.asSource(pod, from))
	}
	return one
}

// oneOfSource is known only to be one of several pods. It goes by the likeliest one's name, and may do what all of them may.
type oneOfSource struct {
	*networkSource
	suspects []*networkSource
}

func (s oneOfSource) grant(view *view, port *v1alpha1.RoutePort) access.Grant {
	least := access.Active
	for _, suspect := range s.suspects {
		least = min(least, suspect.grant(view, port))
	}
	return least
}

func (s oneOfSource) mayReach(view *view, port *v1alpha1.RoutePort, pod labels.Set) bool {
	return !slices.ContainsFunc(s.suspects, func(suspect *networkSource) bool { return !suspect.mayReach(view, port, pod) })
}
