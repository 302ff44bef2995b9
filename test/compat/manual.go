//go:build linux

package main

import (
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/tools/go/packages"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	word = regexp.MustCompile(`\w+`)
	// code matches a fenced block or a span of code in Markdown.
	code = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
)

// documentedWords returns the words that the manual's pages set as code.
// It leaves out the generated reference, which lists every field.
func documentedWords() (sets.Set[string], error) {
	loaded, err := load(packages.NeedModule, "sdk")
	if err != nil {
		return nil, err
	}
	pages, err := filepath.Glob(filepath.Join(loaded[0].Module.Dir, "docs", "*.md"))
	if err != nil {
		return nil, err
	}
	words := sets.New[string]()
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			return nil, err
		}
		for _, span := range code.FindAllString(string(text), -1) {
			words.Insert(word.FindAllString(span, -1)...)
		}
	}
	return words, nil
}
