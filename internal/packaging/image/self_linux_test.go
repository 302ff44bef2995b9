package image

import (
	"archive/tar"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func TestSelfTakesMorePrograms(t *testing.T) {
	const shell = "/bin/sh"
	script := filepath.Join(t.TempDir(), "omnictl")
	if err := os.WriteFile(script, []byte("#!/bin/sh\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	for refusal, programs := range map[string][]string{"is not a Linux program": {script}, "already has /usr/bin/sh": {shell, shell}} {
		_, err := Self(t.Context(), Source{Binary: shell, Programs: programs})
		if err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("got %v, want %q", err, refusal)
		}
	}
	self, err := Self(t.Context(), Source{Binary: shell, Programs: []string{shell}})
	if err != nil {
		t.Fatal(err)
	}
	files := mutate.Extract(self)
	defer files.Close()
	for archive := tar.NewReader(files); ; {
		if header, err := archive.Next(); err != nil {
			t.Fatalf("it has no usr/bin/sh: %v", err)
		} else if header.Name == "usr/bin/sh" && header.Mode&1 == 1 {
			return
		}
	}
}
