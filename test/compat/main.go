//go:build linux

// Command compat records the released API, from the root of the checkout. Its test fails on a change that breaks what was recorded.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// surfaces are by the names of their files in released.
var surfaces = map[string]func() (surface, error){
	"kinds.txt":    userKinds,
	"grpc.txt":     services,
	"commands.txt": commands,
	"chart.txt":    chartValues,
	"go.txt":       goPackages,
	"output.txt":   jsonOutput,
	"metrics.txt":  metrics,
}

func main() {
	for name := range surfaces {
		if err := record(filepath.Join("test/compat/released", name)); err != nil {
			fmt.Fprintln(os.Stderr, "error:", err)
			os.Exit(1)
		}
	}
}

func record(path string) error {
	now, err := check(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(now.String()), 0o644)
}

// check returns the surface that the file at path records, as it is now, unless that breaks the record.
func check(path string) (surface, error) {
	released, readErr := os.ReadFile(path)
	now, err := surfaces[filepath.Base(path)]()
	if err := errors.Join(readErr, err); err != nil {
		return nil, err
	}
	if found := breaks(parse(string(released)), now); len(found) > 0 {
		return nil, fmt.Errorf(
			"this breaks what %s records:\n%s\nundo it or, for a limit that refuses nothing that was valid, put its line in that file",
			path, strings.Join(found, "\n"))
	}
	return now, nil
}
