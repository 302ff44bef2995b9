// Package control is the private channel on which the controller questions the gateway's replicas, and they inform each other.
package control

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Port is where each replica serves the channel.
const Port = 8444

// The questions, each a POST to /v1/routes/{uid}/QUESTION with JSON both ways. A replica
// that does not know the route yet answers 404, which counts as silence.
const (
	// AskUsage is answered with a Usage.
	AskUsage = "usage"
	// AskDrain takes a Drain and is answered with whether the replica agrees.
	AskDrain = "drain"
	// AskListening takes a list of listeners and is answered with whether all are bound.
	AskListening = "listening"
)

// HistoryPath is where a replica posts its Histories to another, which answers with its own.
const HistoryPath = "/v1/histories"

// History is what the replicas know of one target's past. They share it, so that no idle clock is lost with a replica.
type History struct {
	// UnusedFor is the time since the last known use.
	UnusedFor time.Duration `json:"unusedFor"`
	// WatchedFor is for how long some replica has been there to see any.
	WatchedFor time.Duration `json:"watchedFor"`
}

// Histories has one for each route that is awake.
type Histories map[types.UID]History

// Question is the body of any request.
type Question interface {
	struct{} | Drain | []v1alpha1.Listener
}

// Answer is the body of any response.
type Answer interface{ Usage | bool }

// ListedLabel is on each EndpointSlice that lists a replica, so that one that
// is shutting down can learn with a single query whether any still does.
func ListedLabel(replica types.UID) string { return "replica.dormouse.dev/" + string(replica) }

// Usage is how much a target is being used. Times are durations, so clocks need not agree.
type Usage struct {
	// Open and Held count connections that are forwarded, and that wait for a backend.
	Open int `json:"open"`
	Held int `json:"held"`
	// IdleFor is the time since the last use.
	IdleFor time.Duration `json:"idleFor"`
	// SilentFor is the time since any open connection began or carried a byte.
	SilentFor time.Duration `json:"silentFor"`
	// Source names the latest client.
	Source string `json:"source,omitempty"`
}

// Limits say how much disuse makes a target idle.
type Limits struct {
	After        time.Duration `json:"after"`
	SilenceLimit time.Duration `json:"silenceLimit"`
}

// Drain asks a replica to stop dialling a target, unless it knows of a use.
type Drain struct {
	Epoch  int64  `json:"epoch"`
	Limits Limits `json:"limits"`
	// Force overlooks every use but a waiting client.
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
