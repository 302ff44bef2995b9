//go:build linux

package node

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"regexp"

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

// LoadArchive gives the node the images in a Docker or OCI archive, gzipped or not, and returns their names.
func LoadArchive(ctx context.Context, dir state.Dir, archive io.Reader) ([]string, error) {
	set, err := programs.Ensure(ctx, io.Discard, programs.Ctr)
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
	// The state folder's path may exceed the length limit of a Unix socket's, so reach the socket through ctr's working
	// directory.
	ctr := set.Command(ctx, programs.Ctr, "--address", "/proc/self/cwd/"+socketName, "--namespace", "k8s.io",
		"images", "import", "--snapshotter", snapshotter(dir), "-")
	ctr.Dir = dir.Run()
	ctr.Stdin = archive
	output, err := ctr.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("containerd refused the archive: %s", bytes.TrimSpace(output))
	}
	var names []string
	for _, match := range importedName.FindAllSubmatch(output, -1) {
		names = append(names, string(match[1])+string(match[2]))
	}
	return names, nil
}

// LoadImages gives the node images that were built here.
func LoadImages(ctx context.Context, dir state.Dir, images image.Named) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(image.Save(writer, images)) }()
	_, err := LoadArchive(ctx, dir, reader)
	return err
}
