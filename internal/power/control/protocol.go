// Package control is the internal HTTPS protocol by which the controller queries the gateway's replicas, and by which
// the replicas share what they know. It also has the clients for the node agents, and for the agents of Fleets.
package control

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Port is the port on which each replica serves this protocol.
const Port = 8444

// Each question is a POST to /v1/routes/{uid}/QUESTION, with JSON in the request and the response. A replica that does
// not know the route yet answers 404, which counts as no answer.
const (
	// AskUsage is answered with a Usage.
	AskUsage = "usage"
	// AskDrain takes a Drain and is answered with whether the replica agrees.
	AskDrain = "drain"
	// AskListening takes a list of listeners and is answered with whether all are bound.
	AskListening = "listening"
)

// PingPath is where the controller checks that a replica can be reached.
const PingPath = "/v1/ping"

// HistoryPath is where a replica posts its Histories to another, which answers with its own.
const HistoryPath = "/v1/histories"

// History is what the replicas know of one target's past use. They share it, so that the idle time is not lost when a
// replica restarts.
type History struct {
	// UnusedFor is the time since the last known use.
	UnusedFor time.Duration `json:"unusedFor"`
	// WatchedFor is how long at least one replica has been running, and so would have seen a use.
	WatchedFor time.Duration `json:"watchedFor"`
}

// Histories maps the UID of each route that is awake to its History.
type Histories map[types.UID]History

// Question is the body of any request.
type Question interface {
	struct{} | Drain | []v1alpha1.Listener
}

// Answer is the body of any response.
type Answer interface{ Usage | bool }

// ListedLabel returns the label of the EndpointSlices that list a replica. With it, a replica that is shutting down
// needs only one query to learn whether any slice still lists it.
func ListedLabel(replica types.UID) string { return "replica.dormouse.dev/" + string(replica) }

// Usage is how much a target is being used. Times are durations, so clocks need not agree.
type Usage struct {
	// Open counts the connections that are being forwarded, and Held those that are waiting for a backend.
	Open int `json:"open"`
	Held int `json:"held"`
	// IdleFor is the time since the last use.
	IdleFor time.Duration `json:"idleFor"`
	// SilentFor is the time since any open connection began or carried a byte.
	SilentFor time.Duration `json:"silentFor"`
	// Source names the latest client.
	Source string `json:"source,omitempty"`
}

// Limits say how long a target must go unused, and its open connections silent, before it is idle.
type Limits struct {
	After        time.Duration `json:"after"`
	SilenceLimit time.Duration `json:"silenceLimit"`
}

// Drain asks a replica to stop dialling a target, unless it knows of a use.
type Drain struct {
	Epoch  int64  `json:"epoch"`
	Limits Limits `json:"limits"`
	// Force makes the replica agree despite any use, unless it has a held connection.
	Force bool `json:"force,omitempty"`
}

// UntilIdle returns the least time until the target can be idle; zero means that it is.
func (u Usage) UntilIdle(limits Limits) time.Duration {
	if u.Held > 0 {
		return limits.After
	}
	wait := limits.After - u.IdleFor
	if u.Open > 0 {
		// The connections may close at any moment, so waiting out the whole limit would be too long.
		wait = max(wait, min(limits.After, limits.SilenceLimit-u.SilentFor))
	}
	return max(0, wait)
}

// Merge returns the usage that two replicas see together.
func (u Usage) Merge(other Usage) Usage {
	if other.Open > 0 && (u.Open == 0 || other.SilentFor < u.SilentFor) {
		u.SilentFor = other.SilentFor
	}
	if other.Source != "" && (u.Source == "" || u.Open == 0 && (other.Open > 0 || other.IdleFor < u.IdleFor)) {
		u.Source = other.Source
	}
	u.Open += other.Open
	u.Held += other.Held
	u.IdleFor = min(u.IdleFor, other.IdleFor)
	return u
}
