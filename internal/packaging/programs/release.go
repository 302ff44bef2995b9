//go:build linux

package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const maxDownload = 1 << 30

// Release is a program, or a gzipped tar of programs, and the list of SHA-256 sums published beside it.
type Release struct {
	URL, ChecksumURL string
}

// fetch puts the release's programs into dir. A bare program is given name.
func (r Release) fetch(ctx context.Context, dir, name string) error {
	sums, err := download(ctx, r.ChecksumURL)
	if err != nil {
		return err
	}
	content, err := download(ctx, r.URL)
	if err != nil {
		return err
	}
	if sum := sha256.Sum256(content); !listsSum(string(sums), hex.EncodeToString(sum[:]), path.Base(r.URL)) {
		return fmt.Errorf("the download does not match its checksum in %s", r.ChecksumURL)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if !strings.HasSuffix(r.URL, "gz") {
		return os.WriteFile(filepath.Join(dir, name), content, 0o755)
	}
	return unpackPrograms(content, dir)
}

// listsSum reads both a bare sum and the lines that sha256sum prints.
func listsSum(sums, sum, file string) bool {
	for line := range strings.Lines(sums) {
		fields := strings.Fields(line)
		if len(fields) > 0 && fields[0] == sum && (len(fields) == 1 || path.Base(strings.TrimPrefix(fields[1], "*")) == file) {
			return true
		}
	}
	return false
}

func download(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxDownload))
}

func unpackPrograms(archive []byte, dir string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if entry.Typeflag != tar.TypeReg || entry.Mode&0o100 == 0 {
			continue
		}
		content, err := io.ReadAll(io.LimitReader(entries, maxDownload))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, path.Base(entry.Name)), content, 0o755); err != nil {
			return err
		}
	}
}
