//go:build linux

// Package gateway is Dormouse's TCP proxy. It holds connections to targets that are asleep, requests their wakes, and
// reports their use to the controller.
//
// Three interfaces cover what varies by the kind of target: how it is reached (backend), who is calling (source), and
// what counts as use (gate.Meter).
package gateway

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/gateway/directory"
	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/netutil/notify"
)

// Gateway is one replica of a gateway.
type Gateway struct {
	// lifetime ends when the replica exits. That is after its graceful shutdown, so long after it is asked to stop.
	lifetime context.Context
	Options
	api       client.Client
	directory *directory.Directory
	relay     *relay.Relay
	metrics   *metrics
	identity  *tls.Config
	// peers is the client for the other replicas.
	peers *http.Client
	// agents maps the name of each Fleet to its control.Agent.
	agents sync.Map

	// descriptors is the process's limit on open files.
	descriptors int
	// connections counts all connections, unidentified those whose pod is not known yet, and waking the targets
	// that connections are waking.
	connections, unidentified, waking *quota
	held                              *heldSet
	// refusalWrites rate limits the reports of refused clients, across all targets.
	refusalWrites *rate.Limiter

	// routesChanged fires after each change to a WakeRoute or a Tunnel.
	routesChanged notify.Signal
	listening     atomic.Int32

	mu sync.RWMutex
	// targets and byName include the WakeRoutes of other gateways, because a pod may ask any gateway for a lease.
	targets map[types.UID]*target
	byName  map[client.ObjectKey]*target
	ports   map[int32]*binding
	// shuttingDown is set once no more ports may be bound.
	shuttingDown bool
}

func newGateway(lifetime context.Context, api client.Client, identity *tls.Config, options Options) (*Gateway, error) {
	g := &Gateway{
		Options:       options,
		lifetime:      lifetime,
		api:           api,
		identity:      identity,
		directory:     directory.New(),
		connections:   newQuota(),
		unidentified:  newQuota(),
		waking:        newQuota(),
		held:          &heldSet{quota: newQuota()},
		peers:         &http.Client{Transport: &http.Transport{TLSClientConfig: identity, IdleConnTimeout: time.Minute}},
		refusalWrites: rate.NewLimiter(refusalRate, refusalBurst),
		targets:       map[types.UID]*target{},
		byName:        map[client.ObjectKey]*target{},
		ports:         map[int32]*binding{},
	}
	g.metrics = newMetrics(g)
	var err error
	g.descriptors, err = descriptorLimit()
	if err != nil {
		return nil, err
	}
	g.relay, err = relay.Start(options.Threads)
	return g, err
}

func (g *Gateway) connectionLimits() quotaLimits {
	return g.Limits.connections(g.descriptors, int(g.listening.Load()))
}
