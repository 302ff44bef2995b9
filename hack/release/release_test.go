//go:build linux

package main

import (
	"archive/zip"
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var goodFlags = []string{"--version=v1.2.3", "--image=registry.example.com/dormouse", "--downloads=https://example.com/v1.2.3/"}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, bad := range []string{
		"--version=1.2.3",
		"--version=v1.2",
		"--version=v1.2.3+x",
		"--image=dormouse",
		"--image=example.com/a:b",
		"--downloads=",
	} {
		flag, _, _ := strings.Cut(bad, "=")
		if _, err := parse(append(goodFlags, bad)); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}

// Compiling takes minutes for each platform, so this packs a few words in place of each program, and makes no image.
func TestTheFilesAgree(t *testing.T) {
	t.Chdir("../..")
	r, err := parse(append(goodFlags, "--platforms=darwin/arm64,windows/amd64", "--out", filepath.Join(t.TempDir(), "dist")))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	r.build = func(_ context.Context, target platform, path string) error {
		return os.WriteFile(path, []byte("#!/bin/sh\necho for "+target.os), 0o600)
	}
	must(r.make(t.Context()))
	if err := r.make(t.Context()); err == nil {
		t.Error("a folder was used twice")
	}

	shell := exec.Command("sh", "-ec",
		`sha256sum -c checksums.txt; tar xf dormouse_*_darwin_arm64.tar.gz; ./dormouse; tar xOf dormouse-1.2.3.tgz dormouse/Chart.yaml
		for sum in $(grep _v1 checksums.txt | cut -d' ' -f1); do grep -q $sum dormouse.yaml; done; cat dormouse.yaml install.yaml`)
	shell.Dir = r.dir
	said, err := shell.CombinedOutput()
	must(err)
	for _, want := range []string{
		"install.yaml: OK",
		"dormouse-1.2.3.tgz: OK",
		"for darwin",
		"appVersion: v1.2.3",
		"https://example.com/v1.2.3/dormouse_v1.2.3_windows_amd64.zip",
		"kind: Namespace\nmetadata:\n  name: dormouse-system\n---\n",
		"kind: CustomResourceDefinition",
		`image: "registry.example.com/dormouse:v1.2.3"`,
	} {
		if !strings.Contains(string(said), want) {
			t.Errorf("the files lack %q", want)
		}
	}
	if strings.Contains(string(said), "helm.sh/hook") {
		t.Error("install.yaml has a hook, which kubectl would run at once")
	}
	archive, err := zip.OpenReader(r.path("dormouse_v1.2.3_windows_amd64.zip"))
	must(err)
	defer archive.Close()
	if program, err := fs.ReadFile(archive, "dormouse.exe"); !strings.HasSuffix(string(program), "for windows") {
		t.Errorf("dormouse.exe is %q: %v", program, err)
	}
}
