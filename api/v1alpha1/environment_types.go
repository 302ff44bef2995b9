package v1alpha1

import (
	"strconv"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Environment is one copy of a template's members. They sleep together, and end with it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=env;envs,categories=dormouse
// +kubebuilder:printcolumn:name="Template",type=string,JSONPath=`.spec.template`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expiresAt`
// +kubebuilder:printcolumn:name="Owner",type=string,JSONPath=`.spec.owner`,priority=1
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also starts the names of its members, so it must be at most 40 lower-case letters, digits and dashes, and start with a letter"
type Environment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec names the template, its parameters and a lifetime.
	Spec EnvironmentSpec `json:"spec"`

	// status says how each member stands, and where it is reached.
	// +optional
	Status EnvironmentStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleeper. An Environment sleeps if its members do, whoever gave them their sleep.
func (e *Environment) GetPowerSpec() PowerSpec {
	spec := e.Spec.PowerSpec
	if spec.Sleep == nil && e.Status.SleepsAfter != "" {
		spec.Sleep = &SleepSpec{After: e.Status.SleepsAfter}
	}
	return spec
}

// GetPowerStatus implements Sleeper.
func (e *Environment) GetPowerStatus() *PowerStatus { return &e.Status.PowerStatus }

// GetCommonStatus implements Object.
func (e *Environment) GetCommonStatus() *CommonStatus { return &e.Status.CommonStatus }

// EnvironmentList is a list of Environments.
//
// +kubebuilder:object:root=true
type EnvironmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Environment `json:"items"`
}

// EnvironmentSpec names a template and fills it in. Its suspend stops every member that follows the
// power model, and its sleep is given to those that can sleep and have no sleep of their own.
type EnvironmentSpec struct {
	PowerSpec `json:",inline"`

	// template names an EnvironmentTemplate of this namespace.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change; create another Environment"
	Template ObjectName `json:"template"`

	// parameters gives values to the template's parameters. All who may view Environments can read them.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Parameters map[string]apiextensionsv1.JSON `json:"parameters,omitempty"`

	// serviceAccountName is the account that creates the members. It must be the template's,
	// and the Environment's author must be allowed to act as it. Defaults to default.
	// +optional
	// +kubebuilder:default=default
	ServiceAccountName ObjectName `json:"serviceAccountName,omitempty"`

	// owner is the user whose Environment this is. Whoever sets it can give only their own name.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	Owner string `json:"owner,omitempty"`

	// ttl is how long after its creation the Environment is deleted, with its members and their data.
	// Defaults to the template's. With neither, it stays.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// extendedUntil keeps it past its ttl, up to the template's maxTTL. It is a field of its
	// own so that applying the manifest again does not undo an extension.
	// +optional
	ExtendedUntil *metav1.Time `json:"extendedUntil,omitempty"`
}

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
		length = length + time.Duration(count)*unit.length
		rest = after
	}
	if rest != "" {
		return 0
	}
	return length
}

// EnvironmentStatus is what the controller has observed of an Environment. Its address is the
// first url among its members, or else the address of the last member that has one.
type EnvironmentStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// members lists the members in the order of their needs. One called NAME.share is the Ingress or HTTPRoute of NAME.
	// +optional
	// +listType=map
	// +listMapKey=name
	Members []MemberStatus `json:"members,omitempty"`

	// removed lists members that the template no longer has, and whose objects are still there.
	// +optional
	// +listType=atomic
	Removed []RemovedMember `json:"removed,omitempty"`

	// expiresAt is when the Environment is deleted. When unset it stays.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// sleepsAfter is the longest sleep.after of any member. It is unset if none sleeps.
	// +optional
	SleepsAfter Duration `json:"sleepsAfter,omitempty"`

	// revision identifies the members that the API server last accepted as a whole.
	// +optional
	Revision string `json:"revision,omitempty"`
}

// MemberRef names a member, and its object in the Environment's namespace.
type MemberRef struct {
	// name is the member's name in the template.
	Name string `json:"name"`

	// apiVersion is the object's.
	APIVersion string `json:"apiVersion"`

	// kind is the object's.
	Kind string `json:"kind"`

	// objectName is the object's name.
	ObjectName string `json:"objectName"`
}

// RemovedMember is a member that has left the template.
type RemovedMember struct {
	MemberRef `json:",inline"`

	// kept is true if it holds data, and so stays, stopped, until the Environment ends. Any other is pruned once the rest have rolled out.
	// +optional
	Kept bool `json:"kept,omitempty"`
}

// MemberStatus is how one member stands.
type MemberStatus struct {
	MemberRef `json:",inline"`

	// needs is as in the template.
	// +optional
	// +listType=atomic
	Needs []string `json:"needs,omitempty"`

	// state is the object's own, or Pending before it exists, or Created for one that runs nothing.
	// +optional
	State State `json:"state,omitempty"`

	// ready is true once it serves or sleeps, or has done its one run.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// why says what keeps it from being ready.
	// +optional
	Why string `json:"why,omitempty"`

	// awake is true while it runs anything, and so keeps what it needs awake.
	// +optional
	Awake bool `json:"awake,omitempty"`

	// address is the host and first port at which pods of the cluster reach it.
	// +optional
	Address string `json:"address,omitempty"`

	// url is where a shared member is reached. With no domain it works only within the cluster.
	// +optional
	URL string `json:"url,omitempty"`

	// revision identifies what was last applied.
	// +optional
	Revision string `json:"revision,omitempty"`

	// seen identifies the object as that left it, so that a change by anyone else shows.
	// +optional
	Seen string `json:"seen,omitempty"`

	// sleepAsked is true once the Environment's present sleepRequest has been passed on to it.
	// +optional
	SleepAsked bool `json:"sleepAsked,omitempty"`
}

// The states that only a member of an Environment has.
const (
	// StatePending is yet to be made.
	StatePending State = "Pending"
	// StateCreated exists, and is of a kind that runs nothing.
	StateCreated State = "Created"
)

const (
	// LabelEnvironment names the Environment that an object is a member of.
	LabelEnvironment = "dormouse.dev/environment"
	// LabelMember is that member's name in the template.
	LabelMember = "dormouse.dev/member"
)

// ConditionExpiring is on an Environment, and present only while its end is near.
const ConditionExpiring = "Expiring"

// Reasons of an Environment's conditions and events. It shares InvalidTemplate with a Devenv.
const (
	ReasonMembersReady     = "MembersReady"
	ReasonTemplateValid    = "Valid"
	ReasonTemplateNotFound = "TemplateNotFound"
	ReasonInvalidParameter = "InvalidParameter"
	ReasonAccountMismatch  = "AccountMismatch"
	ReasonMemberInvalid    = "MemberInvalid"
	ReasonMemberForbidden  = "MemberForbidden"
	ReasonMemberFailed     = "MemberFailed"
	ReasonExpiresSoon      = "ExpiresSoon"
	ReasonExpired          = "Expired"
	ReasonKeptInGit        = "KeptInGit"
)
