package controller

import (
	"encoding/json"
	"errors"
	"fmt"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/controller/devenv/hosted"
	"dormouse.dev/dormouse/internal/controller/devenv/omni"
	"dormouse.dev/dormouse/internal/power"
)

// devenvSettings are the chart's values under devenvs.
type devenvSettings struct {
	Hosted       hosted.Settings `json:"hosted"`
	Omni         omni.Settings   `json:"omni"`
	TailscaleAPI string          `json:"tailscaleAPI"`
}

func setUpDevenvs(manager ctrl.Manager, direct client.Client, governor *power.Governor, options Options) error {
	var settings devenvSettings
	if err := json.Unmarshal([]byte(options.DevenvSettings), &settings); err != nil {
		return fmt.Errorf("--devenv-settings: %w", err)
	}
	if err := settings.Hosted.Check(); err != nil {
		return fmt.Errorf("--devenv-settings: hosted: %w", err)
	}
	here := &hosted.Provider{Settings: settings.Hosted, Client: governor.Client, Image: options.Image, Machines: options.Machines}
	reconciler := &devenv.Reconciler{Governor: governor, TailscaleAPI: settings.TailscaleAPI, Providers: map[v1alpha1.DevenvProvider]devenv.Provider{v1alpha1.ProviderHosted: here}}
	if settings.Omni.Enabled {
		reconciler.Providers[v1alpha1.ProviderOmni] = &omni.Provider{Settings: settings.Omni, Client: direct, Home: options.Namespace}
	}
	return errors.Join(reconciler.SetUp(manager, v1alpha1.ProviderHosted, here.Watch), reconciler.SetUp(manager, v1alpha1.ProviderOmni))
}
