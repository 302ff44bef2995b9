//go:build linux

// Command release builds all artifacts of a release into one folder. Run it from the root of the checkout.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/apimachinery/pkg/util/version"
)

type release struct {
	version, repository, downloads, dir string
	platforms                           []platform
	push                                bool
	// build compiles the program to a path.
	build func(ctx context.Context, target platform, path string) error
}

type platform struct{ os, arch string }

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	r, err := parse(os.Args[1:])
	if err == nil {
		err = r.make(ctx)
	}
	stop()
	if err != nil {
		log.Fatal("error: ", err)
	}
}

func parse(args []string) (*release, error) {
	r := &release{}
	flags := flag.NewFlagSet("release", flag.ExitOnError)
	r.build = r.compile
	flags.StringVar(&r.version, "version", "", "such as v0.1.0")
	flags.StringVar(&r.repository, "image", "", "the REGISTRY/REPOSITORY that the chart is to pull from")
	flags.StringVar(&r.downloads, "downloads", "", "the URL of the folder that the files will be published in, for krew")
	flags.StringVar(&r.dir, "out", "dist", "a folder that is not there yet")
	flags.BoolVar(&r.push, "push", false, "also push the images, with the credentials of docker login")
	platforms := flags.String("platforms", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64",
		"what to build for")
	_ = flags.Parse(args)
	for text := range strings.SplitSeq(*platforms, ",") {
		system, arch, _ := strings.Cut(text, "/")
		r.platforms = append(r.platforms, platform{system, arch})
	}
	_, badVersion := version.ParseSemantic(r.version)
	_, badImage := name.NewTag(r.image(), name.StrictValidation)
	switch {
	case badVersion != nil || !strings.HasPrefix(r.version, "v") || strings.Contains(r.version, "+"):
		return nil, fmt.Errorf("--version is %q; write it as v1.2.3 or v1.2.3-rc.1", r.version)
	case badImage != nil:
		return nil, fmt.Errorf("--image is %q; write it as REGISTRY/REPOSITORY, with no tag", r.repository)
	case !strings.HasPrefix(r.downloads, "https://"):
		return nil, fmt.Errorf("--downloads is %q; give the https:// address that the files will have", r.downloads)
	}
	return r, nil
}

func (r *release) image() string     { return r.repository + ":" + r.version }
func (r *release) qemuImage() string { return r.repository + "-qemu:" + r.version }

func (r *release) path(name string) string { return filepath.Join(r.dir, name) }

func (r *release) make(ctx context.Context) error {
	if err := os.Mkdir(r.dir, 0o755); errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s is there already, and old files would get into the checksums; remove it, or choose another --out", r.dir)
	} else if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "dormouse-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	linux := map[string]string{}
	for _, target := range r.platforms {
		log.Printf("building for %s/%s", target.os, target.arch)
		program := filepath.Join(scratch, target.os+"-"+target.arch)
		if err := r.build(ctx, target, program); err != nil {
			return err
		}
		if err := r.writeArchive(target, program); err != nil {
			return err
		}
		if target.os == "linux" {
			linux[target.arch] = program
		}
	}
	if err := r.writeImages(ctx, linux); err != nil {
		return err
	}
	if err := r.writeChart(ctx); err != nil {
		return err
	}
	if err := r.writeKrew(); err != nil {
		return err
	}
	return r.writeChecksums()
}
