package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// EnvironmentTemplate describes the members of the Environments that name it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=envtemplate;envtemplates,categories=dormouse
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Description",type=string,JSONPath=`.spec.description`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EnvironmentTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec lists the members and the parameters. An edit rolls out to every Environment of the template.
	Spec EnvironmentTemplateSpec `json:"spec"`

	// status says whether the template is valid.
	// +optional
	Status CommonStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (t *EnvironmentTemplate) GetCommonStatus() *CommonStatus { return &t.Status }

// EnvironmentTemplateList is a list of EnvironmentTemplates.
//
// +kubebuilder:object:root=true
type EnvironmentTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EnvironmentTemplate `json:"items"`
}

// EnvironmentTemplateSpec lists members and parameters.
type EnvironmentTemplateSpec struct {
	// description tells people what the template is for.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Description string `json:"description,omitempty"`

	// serviceAccountName is the ServiceAccount that creates the members. The template's author must be allowed to act
	// as it, and each Environment must name the same one. Defaults to default.
	// +optional
	// +kubebuilder:default=default
	ServiceAccountName ObjectName `json:"serviceAccountName,omitempty"`

	// parameters are the values that an Environment may choose.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Parameters []Parameter `json:"parameters,omitempty"`

	// members are the objects that each Environment gets.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Members []Member `json:"members"`

	// sleep applies to each member that can sleep and has no sleep of its own, unless the Environment sets sleep.
	// +optional
	Sleep *SleepSpec `json:"sleep,omitempty"`

	// ttl is the lifetime of an Environment that sets none. Defaults to maxTTL.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// maxTTL is the longest that an Environment lives from its creation, extensions included. When unset there is no limit.
	// +optional
	MaxTTL Lifetime `json:"maxTTL,omitempty"`
}

// ParameterType is the type of a parameter's value.
//
// +kubebuilder:validation:Enum=string;integer;boolean
type ParameterType string

// The types of a parameter.
const (
	ParameterString  ParameterType = "string"
	ParameterInteger ParameterType = "integer"
	ParameterBoolean ParameterType = "boolean"
)

// Parameter is one value that an Environment may choose.
type Parameter struct {
	// name is how members refer to it: ${{ parameters.NAME }}.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-zA-Z][-_a-zA-Z0-9]*$`
	Name string `json:"name"`

	// type is string, integer or boolean. Defaults to string.
	// +optional
	// +kubebuilder:default=string
	Type ParameterType `json:"type,omitempty"`

	// description tells people what to give.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Description string `json:"description,omitempty"`

	// default is the value for an Environment that gives none. When unset, each must give one.
	// +optional
	Default *apiextensionsv1.JSON `json:"default,omitempty"`

	// enum lists the only values allowed. When unset, any of the type is.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Enum []apiextensionsv1.JSON `json:"enum,omitempty"`

	// pattern is a regular expression that the whole value must match.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Pattern string `json:"pattern,omitempty"`
}

// MemberName names a member within its template.
//
// +kubebuilder:validation:MaxLength=20
// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
type MemberName string

// Member is one object of each Environment.
type Member struct {
	// name identifies the member. Its object is named ENVIRONMENT-NAME.
	Name MemberName `json:"name"`

	// needs lists the members that must be ready, or have finished, before this one is made or changed.
	// They wake with it, and stay awake while it is.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	Needs []MemberName `json:"needs,omitempty"`

	// share gives an HTTP member a host name of its own, where the administrator has set a domain.
	// +optional
	Share *Share `json:"share,omitempty"`

	// object is any namespaced object, without a name or a namespace. Its values may contain placeholders.
	// +kubebuilder:pruning:PreserveUnknownFields
	Object runtime.RawExtension `json:"object"`
}

// Share exposes one HTTP port of a member.
type Share struct {
	// port is a port of the member's Service. Defaults to the first.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// waitingPage is as in sleep.ports.
	// +optional
	WaitingPage bool `json:"waitingPage,omitempty"`
}
