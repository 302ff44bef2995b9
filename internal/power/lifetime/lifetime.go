// Package lifetime ends objects on time. It works out when one expires, warns of that, and then deletes it.
package lifetime

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// Grace is the least time that an edit which shortens a lifetime leaves before the expiry.
	Grace = time.Hour
	// ReasonInvalid is the reason of a problem with a lifetime that a user has asked for.
	ReasonInvalid = "InvalidLifetime"
)

// Terms is everything that decides when an object expires.
type Terms struct {
	// Due is when its ttl runs out. It is zero if the object never expires.
	Due           time.Time
	ExtendedUntil *metav1.Time
	// Latest is the time past which nothing extends it. It is zero if there is no such limit.
	Latest time.Time
	// Published is the expiry that its status shows, if any.
	Published *metav1.Time
	// InUse is true if it may hold data that somebody expects to last until then.
	InUse bool
}

// After returns the end of a lifetime that begins at start, or the zero time if the lifetime is unset.
func After(start time.Time, lifetime v1alpha1.Lifetime) time.Time {
	if lifetime == "" {
		return time.Time{}
	}
	return start.Add(lifetime.Length())
}

// End returns when the object expires, or the zero time for never.
func (t Terms) End(now time.Time) time.Time {
	end := t.Due
	if end.IsZero() {
		return end
	}
	if t.ExtendedUntil != nil {
		end = later(end, t.ExtendedUntil.Time)
	}
	if !t.Latest.IsZero() {
		end = earlier(end, t.Latest)
	}
	if !t.InUse {
		return end
	}
	soonest := now.Add(Grace).Truncate(time.Second)
	if t.Published != nil {
		soonest = earlier(soonest, t.Published.Time)
	}
	return later(end, soonest)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Parse parses a lifetime such as 3d.
func Parse(written string) (time.Duration, error) {
	length := v1alpha1.Lifetime(written).Length()
	if length == 0 {
		return 0, health.Stalled(ReasonInvalid,
			"%.32q is not a lifetime; give one in the units d, h, m and s, such as 90m, 12h or 3d",
			written)
	}
	return length, nil
}

// Stamp formats an expiry for a message.
func Stamp(instant time.Time) string { return instant.UTC().Format(time.RFC3339) }
