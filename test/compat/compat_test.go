//go:build linux

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNothingReleasedIsBroken(t *testing.T) {
	for name := range surfaces {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("released", name)
			if recorded, _ := os.ReadFile(path); len(parse(string(recorded))) == 0 {
				t.Fatal("nothing is recorded")
			}
			if _, err := check(path); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestWhatCountsAsABreak(t *testing.T) {
	const released = "spec = object\nspec.size = integer\nspec.size !maximum = 10\nspec.size !minimum = 2\nspec.mode = string\n" +
		"spec.mode !enum = a,b\n"
	for name, change := range map[string]struct{ from, to, want string }{
		"a field goes":                 {"spec.mode = string\n", "", "gone: spec.mode = string"},
		"a type changes":               {"= integer", "= string", "changed: spec.size = integer, now string"},
		"a maximum falls":              {"= 10", "= 9", "tighter: spec.size !maximum = 10, now 9"},
		"a minimum rises":              {"= 2", "= 11", "tighter: spec.size !minimum = 2, now 11"},
		"a value goes":                 {"a,b", "a,c", "tighter: spec.mode !enum = a,b, now a,c"},
		"a field becomes required":     {"object\n", "object\nspec !requires size = yes\n", "new limit: spec !requires size = yes"},
		"a maximum rises":              {"= 10", "= 100", ""},
		"a limit goes":                 {"spec.size !minimum = 2\n", "", ""},
		"a value comes":                {"a,b", "a,c,b", ""},
		"a field comes with a limit":   {"object\n", "object\nspec.new = string\nspec.new !maxLength = 3\n", ""},
		"the file has other line ends": {"\n", "\r\n", ""},
	} {
		got := strings.Join(breaks(parse(released), parse(strings.ReplaceAll(released, change.from, change.to))), "\n")
		if got != change.want {
			t.Errorf("%s: got %q, want %q", name, got, change.want)
		}
	}
}
