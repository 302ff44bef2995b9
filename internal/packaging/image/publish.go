package image

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The names of images that are loaded and not pulled. The .invalid domain ensures that no registry can serve them.
const (
	LocalRepository = "dormouse.invalid/dormouse"
	HelloReference  = "dormouse.invalid/hello:1"
)

// Named maps tags to their images.
type Named = map[name.Tag]v1.Image

// Name parses reference, and gives it the image's DefaultTag if it has no tag.
func Name(reference string, image v1.Image) (name.Tag, error) {
	if !strings.Contains(path.Base(reference), ":") {
		tag, err := DefaultTag(image)
		if err != nil {
			return name.Tag{}, err
		}
		reference += ":" + tag
	}
	tag, err := name.NewTag(reference)
	if err != nil {
		return name.Tag{}, fmt.Errorf("%w; write it as REGISTRY/REPOSITORY[:TAG]", err)
	}
	return tag, nil
}

// Save writes an archive that docker load, kind load, k3d image import and dormouse image load read.
func Save(to io.Writer, images Named) error { return tarball.MultiWrite(images, to) }

// Push sends image to its registry, with the credentials of docker login.
func Push(ctx context.Context, tag name.Tag, image v1.Image) error {
	if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	return nil
}
