package omni

import (
	"cmp"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Settings are the chart's devenvs.omni.
type Settings struct {
	Enabled bool `json:"enabled"`
	// SecretName names the Secret with Omni's url and token.
	SecretName string    `json:"secretName"`
	Claims     ClaimKind `json:"claims"`
	// WarmPool has the words that are all in the host name of a machine which any cluster may borrow.
	WarmPool []string `json:"warmPool"`
	Defaults Defaults `json:"defaults"`
}

// ClaimKind says what Crossplane's claims are, and where they go.
type ClaimKind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
}

// Defaults are for what a Devenv leaves out.
type Defaults struct {
	v1alpha1.DevenvPools
	v1alpha1.OmniSpec
}

func (d Defaults) fill(spec v1alpha1.OmniSpec) v1alpha1.OmniSpec {
	spec.TalosVersion, spec.TemplateCM = cmp.Or(spec.TalosVersion, d.TalosVersion), cmp.Or(spec.TemplateCM, d.TemplateCM)
	spec.Zone, spec.Subnetwork = cmp.Or(spec.Zone, d.Zone), cmp.Or(spec.Subnetwork, d.Subnetwork)
	spec.ServiceAccount, spec.ProviderConfig = cmp.Or(spec.ServiceAccount, d.ServiceAccount), cmp.Or(spec.ProviderConfig, d.ProviderConfig)
	return spec
}
