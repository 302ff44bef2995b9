package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Environment is one copy of a template's members. They sleep together, and are deleted with it.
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

	// status has the state and address of each member.
	// +optional
	Status EnvironmentStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleepable. An Environment counts as having sleep if any member has, wherever that was set.
func (e *Environment) GetPowerSpec() PowerSpec {
	spec := e.Spec.PowerSpec
	if spec.Sleep == nil && e.Status.SleepsAfter != "" {
		spec.Sleep = &SleepSpec{After: e.Status.SleepsAfter}
	}
	return spec
}

// GetPowerStatus implements Sleepable.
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

// EnvironmentSpec names a template and gives its parameters. Its suspend stops every member that can be suspended, and
// its sleep applies to the members that can sleep and have no sleep of their own.
type EnvironmentSpec struct {
	PowerSpec `json:",inline"`

	// template names an EnvironmentTemplate of this namespace.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change; create another Environment"
	Template ObjectName `json:"template"`

	// parameters gives values to the template's parameters. All who may view Environments can read them.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Parameters map[string]apiextensionsv1.JSON `json:"parameters,omitempty"`

	// serviceAccountName is the ServiceAccount that creates the members. It must match the template's, and the
	// Environment's author must be allowed to act as it. Defaults to default.
	// +optional
	// +kubebuilder:default=default
	ServiceAccountName ObjectName `json:"serviceAccountName,omitempty"`

	// owner is the user that the Environment belongs to. Users can set it only to their own name.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	Owner string `json:"owner,omitempty"`

	// ttl is how long after its creation the Environment is deleted, with its members and their data. Defaults to the
	// template's. If neither is set, it never expires.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// extendedUntil keeps it past its ttl, up to the template's maxTTL. It is a field of its
	// own so that applying the manifest again does not undo an extension.
	// +optional
	ExtendedUntil *metav1.Time `json:"extendedUntil,omitempty"`
}

// EnvironmentStatus is what the controller has observed of an Environment. Its address is the
// first url among its members, or else the address of the last member that has one.
type EnvironmentStatus struct {
	CommonStatus   `json:",inline"`
	PowerStatus    `json:",inline"`
	LifetimeStatus `json:",inline"`

	// members lists the members in dependency order. One called NAME.share is the Ingress or HTTPRoute of NAME.
	// +optional
	// +listType=map
	// +listMapKey=name
	Members []MemberStatus `json:"members,omitempty"`

	// removed lists members that are no longer in the template, but whose objects still exist.
	// +optional
	// +listType=atomic
	Removed []RemovedMember `json:"removed,omitempty"`

	// sleepsAfter is the longest sleep.after of any member. It is unset if none sleeps.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	SleepsAfter Duration `json:"sleepsAfter,omitempty"`

	// revision identifies the members that the API server last accepted as a whole.
	// +optional
	Revision string `json:"revision,omitempty"`
}

// MemberRef names a member, and its object in the Environment's namespace.
type MemberRef struct {
	// name is the member's name in the template.
	Name string `json:"name"`

	// apiVersion is the object's API version.
	APIVersion string `json:"apiVersion"`

	// kind is the object's kind.
	Kind string `json:"kind"`

	// objectName is the object's name.
	ObjectName string `json:"objectName"`
}

// RemovedMember is a member that is no longer in the template.
type RemovedMember struct {
	MemberRef `json:",inline"`

	// kept is true if the member stores data, so it stays, stopped, until the Environment is deleted. Others are pruned
	// after the rollout.
	// +optional
	Kept bool `json:"kept,omitempty"`
}

// MemberStatus is the observed state of one member.
type MemberStatus struct {
	MemberRef `json:",inline"`

	// needs lists the members that this one depends on, as in the template.
	// +optional
	// +listType=atomic
	Needs []string `json:"needs,omitempty"`

	// follows is true for a member that has no port, and so sleeps and wakes with the others.
	// +optional
	Follows bool `json:"follows,omitempty"`

	// state is the object's own state, or Pending before it exists, or Created if it runs nothing.
	// +optional
	State State `json:"state,omitempty"`

	// ready is true once the member is serving or asleep, or has completed its run.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// why says what keeps it from being ready.
	// +optional
	Why string `json:"why,omitempty"`

	// awake is true while the member runs anything. That keeps the members that it needs awake.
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

	// seen is a fingerprint of the object as it was last applied, used to detect changes by others.
	// +optional
	Seen string `json:"seen,omitempty"`

	// tried identifies the spec that a member which sleeps was last started with.
	// +optional
	Tried string `json:"tried,omitempty"`

	// onTrial is true while such a member is kept awake, to find out whether a change to its spec works.
	// +optional
	OnTrial bool `json:"onTrial,omitempty"`

	// sleepAsked is true once the Environment's current sleepRequest has been forwarded to the member.
	// +optional
	SleepAsked bool `json:"sleepAsked,omitempty"`
}

// The states that only a member of an Environment has.
const (
	// StatePending means that the object has not been created yet.
	StatePending State = "Pending"
	// StateCreated means that the object exists, and is of a kind that runs nothing.
	StateCreated State = "Created"
)

const (
	// LabelEnvironment names the Environment that an object is a member of.
	LabelEnvironment = "dormouse.dev/environment"
	// LabelMember is that member's name in the template.
	LabelMember = "dormouse.dev/member"
)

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
)
