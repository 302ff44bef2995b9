package v1alpha1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PreviewClass lets some users make previews, and says what each of those gets. Only a cluster's administrator writes one.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Prefix",type=string,JSONPath=`.spec.prefix`
// +kubebuilder:printcolumn:name="Max",type=integer,JSONPath=`.spec.maxPreviews`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 40",message="metadata.name also names a role, so it must be at most 40 characters"
type PreviewClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says who may make previews, and with what.
	Spec PreviewClassSpec `json:"spec"`

	// status says whether the class can be used.
	// +optional
	Status PreviewClassStatus `json:"status,omitzero"`
}

// GetCommonStatus implements Object.
func (c *PreviewClass) GetCommonStatus() *CommonStatus { return &c.Status.CommonStatus }

// PreviewClassList is a list of PreviewClasses.
//
// +kubebuilder:object:root=true
type PreviewClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PreviewClass `json:"items"`
}

// PreviewClassSpec applies to the class's existing previews too, except for prefix and maxPreviews.
//
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || !has(self.sleep.allowFrom) || self.sleep.allowFrom.all(s, has(s.passive) && s.passive)",message="a preview admits whoever its NetworkPolicies admit, so sleep.allowFrom can only mark clients as passive; add passive: true, or remove the entry"
type PreviewClassSpec struct {
	// subjects are the users, groups and service accounts that may make previews of this class, as in a RoleBinding.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=100
	Subjects []rbacv1.Subject `json:"subjects,omitempty"`

	// prefix starts the name of each preview's namespace.
	// +kubebuilder:validation:MaxLength=15
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z][a-z0-9]*-([a-z0-9]+-)*$')",message="must be lower-case letters and digits that end in a single dash, such as shop-"
	Prefix string `json:"prefix"`

	// maxPreviews is how many the class can have at a time. Defaults to 20.
	// +optional
	// +kubebuilder:default=20
	// +kubebuilder:validation:Minimum=0
	MaxPreviews *int32 `json:"maxPreviews,omitempty"`

	// ttl is the lifetime of a preview that asks for none. Defaults to 3d.
	// +optional
	TTL Lifetime `json:"ttl,omitempty"`

	// maxTTL is the longest that a preview lasts after its latest renewal. Defaults to 30d.
	// +optional
	// +kubebuilder:default="30d"
	MaxTTL Lifetime `json:"maxTTL,omitempty"`

	// sleep is for each preview's SleepGroup. When unset, a preview sleeps after 15 minutes.
	// +optional
	Sleep *SleepSpec `json:"sleep,omitempty"`

	// namespaceLabels are for each preview's namespace. Unless they say otherwise, it enforces the baseline Pod Security level.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	NamespaceLabels map[string]string `json:"namespaceLabels,omitempty"`

	// objects are created in each preview's namespace, where its owner cannot change them. Each is a ResourceQuota, a
	// LimitRange, a NetworkPolicy, a ConfigMap, or a RoleBinding of the role view, edit, admin or dormouse-waker.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:XPreserveUnknownFields
	Objects []runtime.RawExtension `json:"objects,omitempty"`

	// secrets are copied into each preview's namespace, and again at each renewal. Its owner can read them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Secrets []NamespacedRef `json:"secrets,omitempty"`

	// imagePullSecrets are copied in the same way, and given to the preview's service accounts.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	ImagePullSecrets []NamespacedRef `json:"imagePullSecrets,omitempty"`

	// seeds are the prepared claims of which a preview may have copies.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Seeds []NamespacedRef `json:"seeds,omitempty"`
}

// PreviewClassStatus is what the controller has observed of a PreviewClass.
type PreviewClassStatus struct {
	CommonStatus `json:",inline"`
}
