//go:build linux

package docs

import (
	"os"
	"os/exec"
	"testing"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

var (
	actionlint      = programs.Program{Name: "actionlint", Conda: "actionlint=1.7.12", Go: "github.com/rhysd/actionlint/cmd/actionlint@v1.7.12"}
	checkJSONSchema = programs.Program{Name: "check-jsonschema", Conda: "check-jsonschema=0.35.0"}
)

func TestTheWorkflowsPassTheirLinters(t *testing.T) {
	kit.Slow(t, "it installs two linters")
	set, err := programs.Ensure(t.Context(), os.Stderr, actionlint, checkJSONSchema)
	if err != nil {
		t.Fatal(err)
	}
	for _, argv := range [][]string{
		{set.Path(actionlint), "workflows/github.yml"},
		{set.Path(checkJSONSchema), "--builtin-schema=vendor.gitlab-ci", "workflows/gitlab.yml"},
	} {
		if output, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
	}
}
