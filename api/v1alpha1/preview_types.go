package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Preview is a namespace of the same name, with an owner and a lifetime. Deleting the Preview deletes the namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.urls[0]`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.status.expiresAt`
// +kubebuilder:printcolumn:name="Owner",type=string,JSONPath=`.spec.owner`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')",message="metadata.name also names a namespace, so it must be at most 63 characters, with no dot"
type Preview struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says whose it is, and how long it lasts.
	// +optional
	// +kubebuilder:default={}
	Spec PreviewSpec `json:"spec"`

	// status has its state, its addresses and its end.
	// +optional
	Status PreviewStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (p *Preview) GetCommonStatus() *CommonStatus { return &p.Status.CommonStatus }

// PreviewList is a list of Previews.
//
// +kubebuilder:object:root=true
type PreviewList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Preview `json:"items"`
}

// PreviewSpec is written by dormouse preview up.
//
// +kubebuilder:validation:XValidation:rule="has(self.className) == has(oldSelf.className) && has(self.owner) == has(oldSelf.owner) && (!has(self.className) || self.className == oldSelf.className) && (!has(self.owner) || self.owner == oldSelf.owner)",message="className and owner cannot change; remove the preview, and make another"
type PreviewSpec struct {
	// shortName is what the commands call it. Defaults to its name.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	ShortName string `json:"shortName,omitempty"`

	// className names the PreviewClass whose rules apply. Only someone who may create and delete namespaces can leave it out.
	// +optional
	ClassName ObjectName `json:"className,omitempty"`

	// owner is the user who made it. If it has a class, that user is the administrator of its namespace.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	Owner string `json:"owner,omitempty"`

	// ttl is how long after its latest renewal it is deleted, with all its data. Defaults to the class's, or else to 3d.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// revision is any text. Each new value renews the lifetime.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Revision string `json:"revision,omitempty"`

	// extendedUntil keeps it past its ttl, up to the class's maxTTL.
	// +optional
	ExtendedUntil *metav1.Time `json:"extendedUntil,omitempty"`

	// sleepAfter is how long it may go unused before it sleeps. Defaults to the class's, or else to 15m.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == 'never' || self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h, or never"
	SleepAfter Duration `json:"sleepAfter,omitempty"`

	// hosts lists the host names that lead to it, each by the part that follows the preview's name.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Hosts []string `json:"hosts,omitempty"`

	// seeds lists the prepared claims of which its own claims may start as copies.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Seeds []NamespacedRef `json:"seeds,omitempty"`
}

// NamespacedRef names an object in any namespace.
type NamespacedRef struct {
	// namespace is the object's namespace.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`

	// name is the object's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
}

// String returns NAMESPACE/NAME.
func (r NamespacedRef) String() string { return r.Namespace + "/" + r.Name }

// PreviewStatus is what the controller has observed of a Preview.
type PreviewStatus struct {
	CommonStatus   `json:",inline"`
	LifetimeStatus `json:",inline"`

	// state is that of its SleepGroup. It is Pending until the namespace is prepared, and Created if that has no such group.
	// +optional
	State State `json:"state,omitempty"`

	// why explains the state.
	// +optional
	Why string `json:"why,omitempty"`

	// urls has its addresses.
	// +optional
	// +listType=atomic
	URLs []string `json:"urls,omitempty"`

	// renewedAt is when the controller first saw the current revision.
	// +optional
	RenewedAt *metav1.Time `json:"renewedAt,omitempty"`

	// revision is the value of spec.revision at that time.
	// +optional
	Revision string `json:"revision,omitempty"`

	// namespaceUID identifies its namespace. No other namespace is ever deleted for it.
	// +optional
	NamespaceUID types.UID `json:"namespaceUID,omitempty"`

	// provided lists what its class has put in the namespace, as KIND/NAME.
	// +optional
	// +listType=atomic
	Provided []string `json:"provided,omitempty"`

	// preparedFor identifies the versions of the Preview and of its class for which the namespace was last prepared.
	// +optional
	PreparedFor string `json:"preparedFor,omitempty"`

	// imagePullSecrets names the Secrets that each of its service accounts gets.
	// +optional
	// +listType=atomic
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`

	// seeds describes those of the spec.
	// +optional
	// +listType=atomic
	Seeds []SeedStatus `json:"seeds,omitempty"`

	// sharing has the chart's values under environments.share, which its Ingresses and HTTPRoutes must follow.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Sharing *runtime.RawExtension `json:"sharing,omitempty"`
}

// SeedStatus says what a copy of a prepared claim must ask for.
type SeedStatus struct {
	NamespacedRef `json:",inline"`

	// storageClassName is the claim's, which a copy must have too.
	// +optional
	StorageClassName string `json:"storageClassName,omitempty"`

	// size is the least that a copy can have.
	// +optional
	Size string `json:"size,omitempty"`

	// problem says why no copy can be made now. It is empty if one can.
	// +optional
	Problem string `json:"problem,omitempty"`
}

const (
	// LabelPreview marks a namespace that was made for a Preview. Its value is a hash of that Preview's class and owner.
	LabelPreview = "dormouse.dev/preview"
	// LabelTTL gives a Preview to a namespace that is created with it. Its value is the Preview's spec.ttl.
	LabelTTL = "dormouse.dev/ttl"
	// LabelRevision on such a namespace is its Preview's spec.revision.
	LabelRevision = "dormouse.dev/revision"
	// LabelProvided marks an object that a preview's class has put in its namespace, and that its owner may not change.
	LabelProvided = "dormouse.dev/provided"
	// LabelSeeded marks a claim that starts as a copy of a prepared one.
	LabelSeeded = "dormouse.dev/seeded"

	// SeedKind is the kind in the dataSourceRef of such a claim. The name there is NAMESPACE.NAME.
	SeedKind = "Seed"
	// PreviewLease names the Lease that dormouse preview up holds in a preview's namespace while it runs.
	PreviewLease = "dormouse-preview-up"

	// DefaultPreviewPrefix starts the name of a Preview that has no class.
	DefaultPreviewPrefix = "preview-"
	// MaxPreviewName leaves room in a host name's first label for two dashes and one of spec.hosts.
	MaxPreviewName = 45
)

// StateDeleting is the state of a Preview whose namespace is being deleted.
const StateDeleting State = "Deleting"

// ConditionPrepared is true once a Preview's namespace has all that its class provides.
const ConditionPrepared = "Prepared"

// Reasons of the conditions of Previews and their classes.
const (
	ReasonPrepared        = "Prepared"
	ReasonClassNotFound   = "ClassNotFound"
	ReasonInvalidClass    = "InvalidClass"
	ReasonNotAllowed      = "NotAllowed"
	ReasonTooManyPreviews = "TooManyPreviews"
)
