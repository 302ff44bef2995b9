// Package manual reads the pages of the manual, for tests.
package manual

import (
	"os"
	"strings"
)

// Page is one Markdown file.
type Page struct {
	Path string
	// Prose is all that is outside Blocks.
	Prose  string
	Blocks []Block
}

// Block is fenced code.
type Block struct{ Language, Text string }

// Read splits a page.
func Read(path string) (Page, error) {
	text, err := os.ReadFile(path)
	page := Page{Path: path}
	for i, part := range strings.Split(string(text), "\n```") {
		if language, code, _ := strings.Cut(part, "\n"); i%2 == 1 {
			page.Blocks = append(page.Blocks, Block{language, code + "\n"})
		} else {
			page.Prose += part
		}
	}
	return page, err
}

// In returns the page's blocks of one language.
func (p Page) In(language string) (texts []string) {
	for _, block := range p.Blocks {
		if block.Language == language {
			texts = append(texts, block.Text)
		}
	}
	return texts
}
