package omni

import (
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestWhichHostNamesAreANodes(t *testing.T) {
	const node = "mine-worker-0123abcd"
	for host, want := range map[string]bool{
		node:                       true,
		node + "-x7k2p":            true,
		node + "-x7k2p-9qz4m":      true,
		node + "-5f1c0a9be347":     true,
		node + "0":                 false,
		"not-" + node:              false,
		node + "-control-89abcdef": false,
	} {
		if got := isNamedAfter(host, node); got != want {
			t.Errorf("%s: got %t", host, got)
		}
	}
}

func TestWhichMachinesOmniAdmits(t *testing.T) {
	for name, c := range map[string]struct {
		has, cluster           string
		installed, agent, want bool
	}{
		"a newer patch":                 {has: "v1.10.9", cluster: "v1.10.3", want: true},
		"a newer minor version":         {has: "v1.11.0", cluster: "v1.10.3", installed: true},
		"an older one on disk":          {has: "v1.9.5", cluster: "v1.10.3", installed: true, want: true},
		"an older one from an ISO":      {has: "v1.12.0", cluster: "v1.13.0"},
		"an ISO that installs a later":  {has: "v1.13.0-beta.1", cluster: "v1.14.2", want: true},
		"no known version":              {cluster: "v1.10.3", installed: true},
		"a newer one that is the agent": {has: "v1.11.0", cluster: "v1.10.3", agent: true, want: true},
	} {
		var machine resource[machineSpec]
		machine.Spec.Schematic.InAgentMode = c.agent
		machine.Metadata.Labels = map[string]string{talosVersionLabel: c.has}
		if c.installed {
			machine.Metadata.Labels[installedLabel] = ""
		}
		if got := canJoin(&machine, c.cluster); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestWhichCompositionsFitAPool(t *testing.T) {
	shipped := map[string]string{"plain": "", "cuda": "gpu"}
	sized := map[string]string{"a": "small", "b": "big"}
	for name, c := range map[string]struct {
		nodeTypes      map[string]string
		pool           v1alpha1.Pool
		selector, want string
	}{
		"the one with no label":    {shipped, v1alpha1.PoolControl, "", "plain"},
		"the one for the pool":     {shipped, v1alpha1.PoolGPU, "", "cuda"},
		"the selected one":         {sized, v1alpha1.PoolWorker, "big", "b"},
		"none that is selected":    {shipped, v1alpha1.PoolWorker, "big", ""},
		"the only one":             {map[string]string{"a": "small"}, v1alpha1.PoolControl, "", "a"},
		"several that fit as well": {sized, v1alpha1.PoolControl, "", "a b"},
	} {
		if got := strings.Join(fittingCompositions(c.nodeTypes, c.pool, c.selector), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
