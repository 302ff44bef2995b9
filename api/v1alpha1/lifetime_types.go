package v1alpha1

import (
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Lifetime is a length of time such as 90m, 12h, 3d or 1d12h.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$') && self.matches('[1-9]')",message="must be a time of at least 1s in the units d, h, m and s, such as 90m, 12h or 3d"
type Lifetime string

// Length returns the lifetime, or zero if it is unset or malformed.
func (l Lifetime) Length() (length time.Duration) {
	rest := string(l)
	for _, unit := range []struct {
		letter string
		digits int
		length time.Duration
	}{{"d", 4, 24 * time.Hour}, {"h", 5, time.Hour}, {"m", 5, time.Minute}, {"s", 5, time.Second}} {
		number, after, found := strings.Cut(rest, unit.letter)
		if !found {
			continue
		}
		count, err := strconv.ParseUint(number, 10, 32)
		if err != nil || len(number) > unit.digits {
			return 0
		}
		length += time.Duration(count) * unit.length
		rest = after
	}
	if rest != "" {
		return 0
	}
	return length
}

// LifetimeStatus is the part of a status that says when the object ends.
type LifetimeStatus struct {
	// expiresAt is when it will be deleted. When unset it never expires.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
}

// Expirable is an object whose own spec.ttl says how long it lives.
//
// +kubebuilder:object:generate=false
type Expirable interface {
	Sleepable
	GetLifetime() (Lifetime, *LifetimeStatus)
}

// ConditionExpiring is present on an object only while its expiry is near.
const ConditionExpiring = "Expiring"

// Reasons of that condition, and of the events about an expiry.
const (
	ReasonExpiresSoon = "ExpiresSoon"
	ReasonExpired     = "Expired"
	ReasonKeptInGit   = "KeptInGit"
)
