package gateway

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/internal/gateway/tunnel"
)

// The ports that a replica serves, besides control.Port and the ports of its targets.
const (
	LeasePort   = 8080
	TunnelPort  = tunnel.Port
	MetricsPort = 9090
)

// Options are the gateway's flags.
type Options struct {
	// Namespace is the namespace that Dormouse runs in, and Name is the gateway that this is a replica of.
	Namespace, Name string
	// PodUID is the UID of this replica's pod, which it uses to find itself in EndpointSlices.
	PodUID types.UID
	// Address is the address to listen on. When empty, the replica listens on all addresses.
	Address string
	// Threads is the number of event loops.
	Threads int
	Limits  Limits
	// Linger is how long a port stays open after the last EndpointSlice has stopped pointing to it.
	Linger time.Duration
	// DrainTimeout is how long a replica that is shutting down waits for its connections to end.
	DrainTimeout time.Duration
}

// Limits are the limits of one replica. A new connection that would exceed one is refused at once, and counted in the
// metrics.
type Limits struct {
	// Connections limits all connections. It is lowered if the limit on open files does not allow that many.
	Connections int
	// Held limits the connections that are waiting for a backend. One namespace may use a quarter of it.
	Held int
	// HeldPerTarget limits the held connections of one target.
	HeldPerTarget int
	// WakesPerNamespace limits how many targets of one namespace connections may be waking at the same time.
	WakesPerNamespace int
}

// DefaultLimits are far above what a team's environments use.
var DefaultLimits = Limits{Connections: 100_000, Held: 10_000, HeldPerTarget: 512, WakesPerNamespace: 64}
