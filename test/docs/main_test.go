//go:build linux

// Package docs checks the manual against the product, with no cluster. The end-to-end tier runs the first hour for real.
package docs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/manual"
)

var (
	tools *kit.Tools
	pages []manual.Page
)

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func setUp() (err error) {
	tools, err = kit.Prepare(context.Background(), kit.Helm)
	if err != nil {
		return err
	}
	if err := os.Chdir("../.."); err != nil {
		return err
	}
	paths, _ := filepath.Glob("docs/*.md")
	for _, path := range append(paths, "README.md", "docs/reference/api.md", "docs/reference/cli.md") {
		page, err := manual.Read(path)
		if err != nil {
			return err
		}
		pages = append(pages, page)
	}
	return nil
}
