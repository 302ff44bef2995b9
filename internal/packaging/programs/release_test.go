//go:build linux

package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
)

func TestReleaseIsVerifiedThenCached(t *testing.T) {
	t.Setenv(CacheVariable, t.TempDir())
	script := []byte("#!/bin/sh\necho ran\n")
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	packed := tar.NewWriter(zipped)
	if err := errors.Join(
		packed.AddFS(fstest.MapFS{"v1/packed-tool": {Data: script, Mode: 0o755}}),
		packed.Close(),
		zipped.Close(),
	); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"bare": {Data: script}, "bare.sha256": {Data: fmt.Appendf(nil, "%x", sha256.Sum256(script))},
		"tool.tgz": {Data: archive.Bytes()}, "changed": {Data: script},
		"SUMS": {Data: fmt.Appendf(nil, "%x  other\n%x  tool.tgz\n", sha256.Sum256(script), sha256.Sum256(archive.Bytes()))},
	}))
	defer server.Close()
	program := func(name, file, sums string) Program {
		return Program{Name: name, Release: Release{URL: server.URL + "/" + file, ChecksumURL: server.URL + "/" + sums}}
	}

	var said strings.Builder
	if _, err := Ensure(t.Context(), &said, program("changed-tool", "changed", "SUMS")); err == nil ||
		!strings.Contains(err.Error(), "does not match its checksum") {
		t.Errorf("a download with no sum of its own gave %v", err)
	}
	good := []Program{program("bare-tool", "bare", "bare.sha256"), program("packed-tool", "tool.tgz", "SUMS")}
	if _, err := Ensure(t.Context(), &said, good...); err != nil || !strings.Contains(said.String(), "installing "+good[0].Release.URL) {
		t.Fatalf("got %v, having said %q", err, &said)
	}
	server.Close()
	set, err := Ensure(t.Context(), &said, good...)
	if err != nil {
		t.Fatal(err)
	}
	for _, tool := range good {
		if output, err := set.Command(t.Context(), tool).Output(); string(output) != "ran\n" {
			t.Errorf("%s: got %q, %v", tool.Name, output, err)
		}
	}
}
