// Package kinds is the table of Dormouse's kinds. Code that treats several kinds alike reads it, so a new
// kind needs one row here. Tests check the API's scheme and the chart's roles and policies against it.
package kinds

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Family is a group of kinds that an administrator switches on together. Its value is the key under families in the chart.
type Family string

// The families.
const (
	// Core has the kinds that are always on.
	Core         Family = ""
	Applications Family = "applications"
	Android      Family = "android"
	Machines     Family = "machines"
	Devenvs      Family = "devenvs"
	Flows        Family = "flows"
	Environments Family = "environments"
	Previews     Family = "previews"
)

// Author says who creates the objects of a kind.
type Author int

// The authors.
const (
	// Users are those who may edit the namespace.
	Users Author = iota
	Administrators
	// Dormouse means its servers, or its command line acting for a user.
	Dormouse
)

// Kind is one row of the table.
type Kind struct {
	// Object and List are empty. Copy them before you read into them.
	Object client.Object
	List   client.ObjectList
	Family Family
	Author Author
	// DisplayName is what the command line calls it, if that is not its kind in lower case.
	DisplayName string
	// ShortName is a further name that the command line accepts.
	ShortName string

	// HasFinalizer is true if the controller may put a finalizer on it, which an uninstall must then remove.
	HasFinalizer bool
	// HoldsData is true if deleting it deletes data, so that an Environment keeps it when it leaves the template.
	HoldsData bool
	// Unwatched is true if the controller does not reconcile it.
	Unwatched bool
	// WatchedAsMember is true if an Environment notices its changes at once, and need not poll it.
	WatchedAsMember bool

	// Backend is nil unless the kind runs something that connections can wake.
	Backend *Backend
}

// Backend describes a kind that runs something behind a Service. Except for a SleepGroup, that has its name.
type Backend struct {
	// HoldTimeout is the default of spec.sleep.holdTimeout.
	HoldTimeout time.Duration
	// PortFields are the fields that may give the Service's first port. The first that is set wins, and then DefaultPort.
	PortFields  []string
	DefaultPort int64
	// OnlyByGateway is true if a Service's selector cannot reach the backend. The kind then stays behind the gateway
	// even with sleep off.
	OnlyByGateway bool
	// PodSelector selects the pods whose logs are the object's. It is nil if there are none.
	PodSelector func(client.Object) string
}

// Name returns the kind as manifests spell it, such as RedroidInstance.
func (k Kind) Name() string { return reflect.TypeOf(k.Object).Elem().Name() }

// Resource returns the kind as RBAC spells it, such as redroidinstances.
func (k Kind) Resource() string {
	name := strings.ToLower(k.Name())
	if strings.HasSuffix(name, "s") {
		return name + "es"
	}
	return name + "s"
}

// Sleeps reports whether the kind follows the power model.
func (k Kind) Sleeps() bool {
	_, sleeps := k.Object.(v1alpha1.Sleepable)
	return sleeps
}

// Where returns the kinds that match, in the table's order.
func Where(matches func(Kind) bool) []Kind {
	return slices.DeleteFunc(slices.Clone(All), func(kind Kind) bool { return !matches(kind) })
}

var byName = func() map[string]Kind {
	index := map[string]Kind{}
	for _, kind := range All {
		index[kind.Name()] = kind
	}
	return index
}()

// Named returns the row of a kind, given as manifests spell it. For an unknown name it returns the zero Kind.
func Named(name string) Kind { return byName[name] }

// Of returns the row of object's kind.
func Of(object client.Object) Kind { return Named(Kind{Object: object}.Name()) }

// Sleeping returns the kinds that follow the power model.
func Sleeping() []Kind { return Where(Kind.Sleeps) }

// SleepingCalled returns the kind that sleeps and that a user means by name, such as "vm" or "devices". The result is
// empty if there is none.
func SleepingCalled(name string) []Kind {
	name = strings.TrimSuffix(strings.ToLower(name), "."+v1alpha1.GroupVersion.Group)
	matches := func(singular string) bool { return singular != "" && (name == singular || name == singular+"s") }
	return Where(func(kind Kind) bool {
		return kind.Sleeps() && (matches(strings.ToLower(kind.Name())) || matches(kind.DisplayName) || matches(kind.ShortName))
	})
}
