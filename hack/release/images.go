//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/qemuimage"
)

// writeImages builds and saves the images, and pushes them if asked. programs maps each architecture to the path of its
// Linux binary.
func (r *release) writeImages(ctx context.Context, programs map[string]string) error {
	tag, err := name.NewTag(r.image())
	if err != nil {
		return err
	}
	qemuTag, err := name.NewTag(r.qemuImage())
	if err != nil {
		return err
	}
	var index v1.ImageIndex = empty.Index
	for _, arch := range slices.Sorted(maps.Keys(programs)) {
		log.Print("building the image for ", arch)
		self, err := image.Self(ctx, image.Source{Binary: programs[arch], Compress: true})
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        self,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
		if err := r.save("image_"+arch, tag, self); err != nil {
			return err
		}
		if arch == "amd64" {
			if err := r.writeQEMUImage(ctx, qemuTag, self); err != nil {
				return err
			}
		}
	}
	if !r.push || len(programs) == 0 {
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	return nil
}

func (r *release) writeQEMUImage(ctx context.Context, tag name.Tag, self v1.Image) error {
	withQEMU, err := qemuimage.AddTo(ctx, os.Stderr, self, true)
	if err != nil {
		return err
	}
	if err := r.save("image-qemu_amd64", tag, withQEMU); err != nil || !r.push {
		return err
	}
	return image.Push(ctx, tag, withQEMU)
}

func (r *release) save(what string, tag name.Tag, content v1.Image) error {
	return files.Replace(r.path(fmt.Sprintf("dormouse_%s_%s.tar", r.version, what)), 0o644, func(file *os.File) error {
		return image.Save(file, image.Named{tag: content})
	})
}
