package preview

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

// Workflows find their previews by these names, so they must never change.
func TestShortNamesAreStable(t *testing.T) {
	for text, want := range map[string]string{
		"pr-412":        "pr-412",
		"feature/Login": "feature-login-f0c768ca",
		"修正":            "branch-ae20d4b2",
	} {
		if got := ShortName(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestAnyTwoBranchesGetValidAndDistinctNames(t *testing.T) {
	branch := rapid.OneOf(rapid.String(), rapid.StringMatching(`[aA1/_.-]{0,6}`), rapid.StringMatching(`a{28,33}[-/b]{0,3}`))
	rapid.Check(t, func(t *rapid.T) {
		one := branch.Draw(t, "one")
		other := branch.Draw(t, "other")
		name := ShortName(one)
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 || len(name) > maxShortName || strings.Contains(name, "--") {
			t.Fatalf("%q is not valid: %v", name, problems)
		}
		if again := ShortName(name); again != name {
			t.Fatalf("the listed name %q stands for %q", name, again)
		}
		if one != other && name == ShortName(other) {
			t.Fatalf("both are called %q", name)
		}
	})
}
