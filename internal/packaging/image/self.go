package image

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"dormouse.dev/dormouse/internal/version"
)

// Source says which dormouse program goes into Dormouse's own image.
type Source struct {
	// Arch is the architecture of the cluster's nodes. It defaults to this machine's.
	Arch string
	// Binary is a Linux build of dormouse. It defaults to the running program, or to
	// one cross-compiled from the checkout in the working folder.
	Binary string
	// Programs are more files for /usr/bin, of the same architecture.
	Programs []string
	// Compress is as in Builder.
	Compress bool
}

// Self builds Dormouse's own image.
func Self(ctx context.Context, source Source) (v1.Image, error) {
	if source.Arch == "" {
		source.Arch = runtime.GOARCH
	}
	var err error
	switch {
	case source.Binary != "":
	case runtime.GOOS == "linux" && source.Arch == runtime.GOARCH:
		source.Binary, err = os.Executable()
	default:
		var scratch string
		scratch, err = os.MkdirTemp("", "dormouse-build-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(scratch)
		source.Binary = filepath.Join(scratch, "dormouse")
		err = crossCompile(ctx, source.Arch, source.Binary)
	}
	if err != nil {
		return nil, err
	}
	builder := Builder{Entrypoint: []string{"/usr/bin/dormouse"}, Compress: source.Compress}
	if err := builder.AddProgram(ctx, builder.Entrypoint[0], source.Binary); err != nil {
		return nil, err
	}
	for _, program := range source.Programs {
		arch := builder.Arch
		dest := "/usr/bin/" + filepath.Base(program)
		if builder.files[dest] != nil {
			return nil, fmt.Errorf("the image already has %s; rename %s", dest, program)
		}
		if err := builder.AddProgram(ctx, dest, program); err != nil {
			return nil, err
		}
		if builder.Arch != arch {
			return nil, fmt.Errorf("%s is built for %s, and the image for %s; add a build for that", program, builder.Arch, arch)
		}
	}
	// Ignore a missing CA bundle. The image then cannot verify outside services, but works otherwise.
	_ = builder.AddFile(Authorities, Authorities)
	return builder.Build()
}

// Hello returns the demo's web server, which shares the layer of Dormouse's own image.
func Hello(self v1.Image) (v1.Image, error) {
	file, err := self.ConfigFile()
	if err != nil {
		return nil, err
	}
	config := file.Config
	config.Cmd = []string{"hello"}
	return mutate.Config(self, config)
}

func crossCompile(ctx context.Context, arch, output string) error {
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w", "-o", output, "dormouse.dev/dormouse/cmd/dormouse")
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0")
	if buildLog, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("this program is not built for linux/%s, and compiling one failed: %w\n%s"+
			"run this in a checkout of Dormouse with Go installed, "+
			"or pass --binary with the dormouse from a release archive for linux/%[1]s",
			arch, err, buildLog)
	}
	return nil
}

// DefaultTag returns a tag that changes whenever the image does, so that a new image causes a rollout. It ends in
// the image's architecture, from which the chart and the controller derive a node selector.
func DefaultTag(image v1.Image) (string, error) {
	id, err := image.ConfigName()
	if err != nil {
		return "", err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return "", err
	}
	return version.String() + "-" + id.Hex[:12] + "-" + config.Architecture, nil
}
