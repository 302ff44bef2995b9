//go:build linux

package docs

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"dormouse.dev/dormouse/test/internal/manual"
)

func TestEveryManifestAndEveryValueIsValid(t *testing.T) {
	for _, page := range pages {
		for _, text := range page.In("yaml") {
			path := filepath.Join(t.TempDir(), "block.yaml")
			err := os.WriteFile(path, []byte(text), 0o644)
			if strings.HasPrefix(text, "apiVersion:") {
				err = cmp.Or(err, run(tools.Dormouse, "validate", path))
			} else {
				err = cmp.Or(err, checkValues("--values", path))
			}
			if err != nil {
				t.Errorf("%s: %v, in:\n%s", page.Path, err, text)
			}
		}
	}
}

func anchorsOf(page manual.Page) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page.Prose, -1) {
		anchors = append(
			anchors,
			strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"),
		)
	}
	return anchors
}

func TestEveryLinkLeadsSomewhereAndEveryPageIsLinked(t *testing.T) {
	linked := map[string]bool{"README.md": true}
	for _, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page.Prose, -1) {
			target := filepath.Join(filepath.Dir(page.Path), cmp.Or(link[1], filepath.Base(page.Path)))
			linked[target] = linked[target] || page.Path == "README.md"
			_, err := os.Stat(target)
			if err != nil || link[2] != "" && !slices.ContainsFunc(pages, func(other manual.Page) bool {
				return other.Path == target && slices.Contains(anchorsOf(other), link[2])
			}) {
				t.Errorf("%s: %s leads nowhere", page.Path, link[0][1:])
			}
		}
	}
	for _, page := range pages {
		if !linked[page.Path] {
			t.Errorf("the README does not lead to %s", page.Path)
		}
	}
}

func TestEveryReasonIsExplained(t *testing.T) {
	paths, _ := filepath.Glob("api/v1alpha1/*.go")
	var reasons []string
	for _, path := range paths {
		source, _ := os.ReadFile(path)
		for _, constant := range regexp.MustCompile(`\bReason\w+\s+= "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
			reasons = append(reasons, constant[1])
		}
	}
	if !slices.Contains(reasons, "NameTaken") {
		t.Fatalf("only %v were found", reasons)
	}
	for _, reason := range reasons {
		if !slices.ContainsFunc(pages, func(page manual.Page) bool { return strings.Contains(page.Prose, "`"+reason+"`") }) {
			t.Errorf("no page has %s", reason)
		}
	}
}
