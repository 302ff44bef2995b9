package gateway

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// The ports that a replica serves, besides control.Port and its targets' own.
const (
	LeasePort   = 8080
	TunnelPort  = 8443
	MetricsPort = 9090
)

// Options are the gateway's flags.
type Options struct {
	// Namespace is Dormouse's own, and Name says which gateway this is a replica of.
	Namespace, Name string
	// PodUID is this replica's pod, by which it finds itself in EndpointSlices.
	PodUID types.UID
	// Address is where it listens. When empty, that is everywhere.
	Address string
	// Threads is the number of event loops.
	Threads int
	Limits  Limits
	// Linger is how long a port stays open after the last EndpointSlice that led to it.
	Linger time.Duration
	// DrainTimeout is how long a replica that is shutting down waits for its connections to end.
	DrainTimeout time.Duration
}

// Limits bound one replica. Past any of them the newest connection is refused at once, and counted.
type Limits struct {
	// Connections bounds all connections. The descriptor limit lowers it where it must.
	Connections int
	// Held bounds the connections that wait for a backend. A namespace may take a quarter.
	Held int
	// HeldPerTarget bounds those of one target.
	HeldPerTarget int
	// WakesPerNamespace bounds how many targets of one namespace connections may be waking at a time.
	WakesPerNamespace int
}

// DefaultLimits are far above what a team's environments use.
var DefaultLimits = Limits{Connections: 100_000, Held: 10_000, HeldPerTarget: 512, WakesPerNamespace: 64}
