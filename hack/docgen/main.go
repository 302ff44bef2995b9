//go:build linux

// Command docgen writes the references of the API and of the command line. Some commands exist only on Linux.
package main

//go:generate go run . ../../docs/reference

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const notice = "<!-- Written by go generate ./... from the source. -->\n\n"

func main() {
	if err := run(os.Args[len(os.Args)-1]); err != nil {
		fmt.Fprintln(os.Stderr, "docgen:", err)
		os.Exit(1)
	}
}

func run(dir string) error {
	api, err := apiReference()
	if err != nil {
		return err
	}
	write := func(name, text string) error {
		return os.WriteFile(filepath.Join(dir, name), []byte(notice+text), 0o644)
	}
	if err := write("api.md", api); err != nil {
		return err
	}
	return write("cli.md", cliReference())
}

// cell escapes text for a cell of a Markdown table, and joins its lines.
func cell(text string) string {
	return strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`).Replace(strings.Join(strings.Fields(text), " "))
}

func code(text string) string { return "`" + strings.ReplaceAll(text, "|", `\|`) + "`" }
