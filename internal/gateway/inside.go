//go:build linux

package gateway

import (
	"context"
	"net"
	"slices"
	"time"

	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// isInside reports whether a workload belongs to the target's own group.
func (v *view) isInside(workload directory.Workload) bool {
	return v.Spec.Group != nil && workload.Namespace == v.Namespace && pods.BelongsTo(workload.Key, v.Spec.Group.Inside)
}

// insider returns the pod that from is, if that belongs to the target's own group. Otherwise it returns nil.
func (v *view) insider(from source) *directory.Pod {
	client, isNetwork := from.(*networkSource)
	if !isNetwork || client.pod == nil || !v.isInside(client.pod.Workload) {
		return nil
	}
	return client.pod
}

// mayBeInsider reports whether from is a pod of the target's own group, or may yet be reported as one.
func (v *view) mayBeInsider(from source) bool {
	client, isNetwork := from.(*networkSource)
	hasInside := v.Spec.Group != nil && len(v.Spec.Group.Inside) > 0
	return hasInside && isNetwork && (client.pod == nil || v.isInside(client.pod.Workload))
}

// identifyInsider finds out whether an unknown client is a pod of the target's own group. Many programs connect to their
// database before the kubelet has reported their address. Taken for an outsider's, that connection would wait for its own pod
// to be ready, keep the group awake, and wake it again.
//
// The wait is short, and only while a pod of the group has no address, because a client from outside the cluster is never known.
func (c *connection) identifyInsider() {
	ctx, cancel := context.WithTimeout(c.lifetime, identifyTimeout)
	defer cancel()
	from := c.source.address()
	for ctx.Err() == nil {
		podsChanged := c.directory.Changed.Next()
		view := c.target.view.Load()
		// This is read first, so that a pod that is reported meanwhile is found by one of the two lookups.
		isStarting := slices.ContainsFunc(c.directory.Starting(from.Addr()), func(pod directory.Starting) bool {
			return view.isInside(pod.Workload)
		})
		known := c.identify(from)
		if view.insider(known) != nil {
			c.source = known
		}
		if known.pod != nil || !isStarting {
			return
		}
		select {
		case <-podsChanged:
		case <-ctx.Done():
		}
	}
}

// reachFromInside serves a pod of the target's own group. Its connections are not use, so they bypass the gate. They neither
// wake the group, nor are they cut when it goes to sleep: a pod that is shutting down may still have to write to its database.
func (c *connection) reachFromInside(client net.Conn) refusal {
	ctx, cancel := context.WithTimeout(c.lifetime, c.target.view.Load().holdTimeout)
	defer cancel()
	ctx, leave, ok := c.reserveHeldSlot(ctx, client)
	if !ok {
		return refusedHeldLimit
	}
	defer leave()
	for {
		podsChanged := c.directory.Changed.Next()
		view := c.target.view.Load()
		backend, err := view.backendOf(c.port).dial(ctx, c.source, c.port)
		if err == nil {
			if c.relay.Join(relay.NewLink(), client, backend, nil, c) != nil {
				return refusedInternal
			}
			return ""
		}
		// Nothing will start for a pod that is shutting down, and it must not be kept from ending.
		if caller := view.insider(c.identify(c.source.address())); caller == nil || caller.DeletionTimestamp != nil {
			return refusedPassive
		}
		if view.hasFailed(c.port) {
			return refusedStartFailed
		}
		select {
		case <-podsChanged:
		case <-time.After(maxRetry / 4):
		case <-ctx.Done():
			return refusalFromContext(ctx)
		}
	}
}
