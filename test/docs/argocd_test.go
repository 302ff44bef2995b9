//go:build linux

package docs

import (
	"testing"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/test/internal/manual"
)

func TestTheScriptForArgoCDReadsEachState(t *testing.T) {
	var settings corev1.ConfigMap
	var scripts map[string]map[string]string
	page, err := manual.Read("docs/gitops.md")
	if err != nil ||
		yaml.Unmarshal([]byte(page.In("yaml")[1]), &settings) != nil ||
		yaml.Unmarshal([]byte(settings.Data["resource.customizations"]), &scripts) != nil {
		t.Fatal("the script cannot be read", err)
	}
	const notReady = "observedGeneration = 2, conditions = {{type = 'Ready', status = 'False'}"
	for status, want := range map[string]string{
		"nil":                       "Healthy",
		"{observedGeneration = -1}": "Progressing",
		"{observedGeneration = 1, conditions = {{type = 'Ready', status = 'True'}}}":                                     "Progressing",
		"{observedGeneration = 2, conditions = {{type = 'Ready', status = 'True'}, {type = 'Awake', status = 'False'}}}": "Healthy",
		"{" + notReady + "}}": "Progressing",
		"{" + notReady + ", {type = 'Stalled', status = 'True'}}}": "Degraded",
	} {
		state := lua.NewState()
		err := state.DoString("obj = {metadata = {generation = 2}, status = " + status + "}\n" + scripts["dormouse.dev/*"]["health.lua"])
		if err != nil {
			t.Fatal(err)
		}
		if got := state.GetField(state.Get(-1), "status").String(); got != want {
			t.Errorf("%s: got %s, want %s", status, got, want)
		}
		state.Close()
	}
}
