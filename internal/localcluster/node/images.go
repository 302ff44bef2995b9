//go:build linux

package node

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

const (
	pauseImage = "dormouse.invalid/pause:1"
	socketName = "containerd.sock"
)

// importedName finds an image's name in the output of ctr 1 and of ctr 2.
var importedName = regexp.MustCompile(`(?m)^(?:unpacking (\S+) \(|(\S+)\s+saved)`)

// LoadArchive gives every running node the images in a Docker or OCI archive, gzipped or not, and returns their names.
// A node that is stopped gets them when it starts.
func LoadArchive(ctx context.Context, dir state.Dir, archive io.Reader) ([]string, error) {
	nodes, err := All(dir)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(archive)
	archive = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		archive, err = gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
	}
	names, err := nodes[0].importArchive(ctx, archive)
	if err != nil {
		return nil, err
	}
	var copies errgroup.Group
	for _, other := range nodes[1:] {
		if other.IsReady() {
			copies.Go(func() error { return other.copyFromFirstNode(ctx, names...) })
		}
	}
	return names, copies.Wait()
}

// LoadImages gives every running node images that were built here.
func LoadImages(ctx context.Context, dir state.Dir, images image.Named) error {
	archive := archiveOf(images)
	defer archive.Close()
	_, err := LoadArchive(ctx, dir, archive)
	return err
}

// LoadImages gives this node alone images that were built here.
func (n Node) LoadImages(ctx context.Context, images image.Named) error {
	archive := archiveOf(images)
	defer archive.Close()
	_, err := n.importArchive(ctx, archive)
	return err
}

func archiveOf(images image.Named) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(image.Save(writer, images)) }()
	return reader
}

// ctr runs "ctr images" against the node's containerd.
func (n Node) ctr(ctx context.Context, input io.Reader, output io.Writer, args ...string) error {
	set, err := programs.Ensure(ctx, io.Discard, programs.Ctr)
	if err != nil {
		return err
	}
	// The state folder's path may exceed the length limit of a Unix socket's, so reach the socket through ctr's working
	// directory.
	flags := []string{"--address", "/proc/self/cwd/" + socketName, "--namespace", "k8s.io", "images"}
	var complaint bytes.Buffer
	ctr := set.Command(ctx, programs.Ctr, append(flags, args...)...)
	ctr.Dir = n.Run()
	ctr.Stdin = input
	ctr.Stdout = output
	ctr.Stderr = &complaint
	if err := ctr.Run(); err != nil {
		return errors.New(cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return nil
}

func (n Node) importArchive(ctx context.Context, archive io.Reader) (names []string, err error) {
	var output strings.Builder
	if err := n.ctr(ctx, archive, &output, "import", "--snapshotter", snapshotter(n.Dir), "-"); err != nil {
		return nil, fmt.Errorf("containerd on the node %s refused the archive: %w", n.Name(), err)
	}
	for _, match := range importedName.FindAllStringSubmatch(output.String(), -1) {
		names = append(names, match[1]+match[2])
	}
	return names, nil
}

func (n Node) copyFromFirstNode(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		writer.CloseWithError(n.numbered(1).ctr(ctx, nil, writer, append([]string{"export", "-"}, names...)...))
	}()
	_, err := n.importArchive(ctx, reader)
	return err
}

// copyImages brings the node up to date with the first node, which has every image that was ever loaded. A loaded image
// cannot be pulled, so a new node could not run it otherwise.
func (n Node) copyImages(ctx context.Context) error {
	wanted, err := n.numbered(1).taggedImages(ctx)
	if err != nil {
		return err
	}
	present, err := n.taggedImages(ctx)
	if err != nil {
		return err
	}
	for name, digest := range wanted {
		if present[name] == digest {
			continue
		}
		// Go on after a failure. An image that was pulled may not be whole enough to export, and can be pulled again.
		if err := n.copyFromFirstNode(ctx, name); err != nil {
			slog.Warn("an image was not copied from the first node", "image", name, "error", err)
		}
	}
	return nil
}

// taggedImages returns the digest of each image that the node has under a tag.
func (n Node) taggedImages(ctx context.Context) (map[string]string, error) {
	var table strings.Builder
	if err := n.ctr(ctx, nil, &table, "list"); err != nil {
		return nil, fmt.Errorf("listing the images of the node %s: %w", n.Name(), err)
	}
	digests := map[string]string{}
	for row := range strings.Lines(table.String()) {
		// The columns are the reference, the media type and the digest.
		columns := strings.Fields(row)
		if len(columns) >= 3 && strings.HasPrefix(columns[2], "sha256:") && !strings.Contains(columns[0], "sha256:") {
			digests[columns[0]] = columns[2]
		}
	}
	return digests, nil
}
