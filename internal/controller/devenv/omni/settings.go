package omni

import (
	"cmp"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Settings are the chart's values under devenvs.omni.
type Settings struct {
	Enabled bool `json:"enabled"`
	// SecretName names the Secret with Omni's url and token.
	SecretName string    `json:"secretName"`
	Claims     ClaimKind `json:"claims"`
	// WarmPool lists words that mark a machine as one that any cluster may borrow. Its host name must contain all of
	// them.
	WarmPool []string `json:"warmPool"`
	Defaults Defaults `json:"defaults"`
}

// ClaimKind is the kind of the Crossplane claims, and the namespace in which they are created.
type ClaimKind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
}

// Defaults are the values of the fields that a Devenv leaves unset.
type Defaults struct {
	v1alpha1.DevenvPools
	v1alpha1.OmniSpec
}

func (d Defaults) fill(spec v1alpha1.OmniSpec) v1alpha1.OmniSpec {
	spec.TalosVersion = cmp.Or(spec.TalosVersion, d.TalosVersion)
	spec.TemplateCM = cmp.Or(spec.TemplateCM, d.TemplateCM)
	spec.Zone = cmp.Or(spec.Zone, d.Zone)
	spec.Subnetwork = cmp.Or(spec.Subnetwork, d.Subnetwork)
	spec.ServiceAccount = cmp.Or(spec.ServiceAccount, d.ServiceAccount)
	spec.ProviderConfig = cmp.Or(spec.ProviderConfig, d.ProviderConfig)
	return spec
}
