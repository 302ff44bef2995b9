//go:build linux

// Package devenvimage builds the images of a hosted Devenv's control plane and workers.
package devenvimage

import (
	"context"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// ControlPlane builds an image from the programs of this machine, for a cluster that cannot pull Kubernetes' own.
func ControlPlane(ctx context.Context, progress io.Writer, minor string) (built v1.Image, version string, err error) {
	wanted := programs.OfKubernetes(minor, programs.Etcd, programs.APIServer, programs.ControllerManager, programs.Scheduler)
	set, err := programs.Ensure(ctx, progress, wanted...)
	if err != nil {
		return nil, "", err
	}
	builder := image.Builder{Env: set.Env(), Roots: set.Roots()}
	version, err = set.Version(ctx, programs.APIServer)
	if err != nil {
		return nil, "", err
	}
	for _, program := range wanted {
		if err := builder.AddProgram(ctx, "/usr/bin/"+program.Name, set.Path(program)); err != nil {
			return nil, "", err
		}
	}
	built, err = builder.Build()
	return built, version, err
}
