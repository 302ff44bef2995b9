// Package manifest reads Kubernetes objects from YAML and JSON files. It accepts the encodings, line endings and lists
// that editors and other tools produce.
package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Limits on the input. They are generous, as the API server accepts no object over 3 MiB.
const (
	MaxFileSize = 64 << 20
	maxNesting  = 8
)

// Document is one object, and where it came from.
type Document struct {
	unstructured.Unstructured
	// File is empty for an object that came from a cluster.
	File string
	// Line is where the object, or the List that contains it, begins.
	Line int
	// Text is the object as it was written, comments and all. It is nil for JSON and for a list's items.
	Text []byte
	// Misread has a message for each key in the YAML document that kubectl would change, such as y, which becomes
	// "true".
	Misread []string
}

// String names the document in a message.
func (d *Document) String() string {
	if d.File == "" {
		return d.GetKind() + " " + path.Join(d.GetNamespace(), d.GetName())
	}
	return fmt.Sprintf("%s:%d: %s %s", d.File, d.Line, d.GetKind(), cmp.Or(d.GetName(), d.GetGenerateName(), "(no name)"))
}

// ReadAll reads each of paths, which may be a file, a directory to search for manifests, or "-" for standard input. It
// continues after an error, so it may return both documents and errors.
func ReadAll(paths []string, stdin io.Reader) (documents []*Document, err error) {
	read := func(name string, from io.Reader) {
		found, readErr := Read(name, from)
		documents = append(documents, found...)
		err = errors.Join(err, readErr)
	}
	for _, root := range paths {
		if root == "-" {
			read("standard input", stdin)
			continue
		}
		files, listErr := listFiles(root)
		err = errors.Join(err, listErr)
		for _, path := range files {
			file, openErr := os.Open(path)
			err = errors.Join(err, openErr)
			if openErr == nil {
				read(path, file)
				_ = file.Close()
			}
		}
	}
	if len(documents) == 0 && err == nil {
		err = fmt.Errorf("%s: no objects found; give YAML or JSON manifests", strings.Join(paths, ", "))
	}
	return documents, err
}

func listFiles(root string) (files []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		// If it cannot be read, opening it reports the cause.
		return []string{root}, nil
	}
	err = filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			files = append(files, path)
		}
		return err
	})
	return files, err
}

// Read reads one file: YAML or JSON, in UTF-8 or in UTF-16 with a byte order mark, with any line ends.
func Read(name string, from io.Reader) (documents []*Document, err error) {
	raw, err := io.ReadAll(io.LimitReader(from, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > MaxFileSize {
		return nil, fmt.Errorf("%s: larger than %d MiB; split it", name, MaxFileSize>>20)
	}
	// Bytes that are not UTF-8 pass through, to be refused below rather than replaced.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), bytes.TrimPrefix(raw, []byte(byteOrderMark)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	if line := firstBadLine(text); line > 0 {
		return nil, fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", name, line)
	}
	budget := MaxExpansion
	for _, part := range split(text) {
		if budget < 0 {
			break
		}
		found, partErr := part.documents(name, &budget)
		if partErr != nil {
			err = errors.Join(err, fmt.Errorf("%s:%d: %w", name, part.line, partErr))
		}
		documents = append(documents, found...)
	}
	return documents, err
}

func firstBadLine(text []byte) int {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return number
		}
	}
	return 0
}
