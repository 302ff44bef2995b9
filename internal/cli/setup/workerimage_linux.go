package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/devenvimage"
	"dormouse.dev/dormouse/internal/packaging/guest"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// buildWorker builds a worker's boot image for a minor version of Kubernetes, and installs that version's programs if
// they are missing. It returns the image's folder, which is inside parent.
func buildWorker(ctx context.Context, s *command.Session, minor, parent string) (folder string, err error) {
	set, err := programs.Ensure(ctx, s.Err, programs.OfKubernetes(minor, devenvimage.WorkerPrograms...)...)
	if err != nil {
		return "", err
	}
	version, err := set.Version(ctx, programs.Kubelet)
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(version, "v"+minor) {
		return "", fmt.Errorf("the kubelet that was found is of %s; put those of v%s on PATH, or install micromamba", version, minor)
	}
	fmt.Fprintln(s.Err, "building the worker image of", version)
	folder = filepath.Join(parent, "worker-"+version)
	return folder, guest.Assemble(ctx, s.Err, folder, guest.Extension{
		Size: "768M", Modules: devenvimage.WorkerModules, Roots: set.Roots(),
		Add: func(root *image.Builder, busybox string) error { return devenvimage.AddWorker(ctx, root, set, busybox) },
	})
}

func imageWorkerCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "worker FOLDER|REFERENCE",
		Short:   "Build the boot image of a Devenv's workers, into a host's image folder or for a registry",
		Args:    command.Arguments(1, 1),
		Example: "  dormouse image worker --push registry.example.com/worker:v1.34.3",
	}
	push := cmd.Flags().Bool("push", false, "push it, with the credentials of docker login")
	minor := cmd.Flags().String("kubernetes", programs.KubernetesMinor, "the minor version of Kubernetes")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		parent := args[0]
		if *push {
			parent, err = os.MkdirTemp("", "dormouse-worker-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(parent)
		}
		folder, err := buildWorker(cmd.Context(), s, strings.TrimPrefix(*minor, "v"), parent)
		reference := "host:" + filepath.Base(folder)
		if err == nil && *push {
			reference, err = pushBootImage(cmd.Context(), args[0], folder)
		}
		if err == nil {
			fmt.Fprintln(s.Out, reference)
		}
		return err
	}
	return cmd
}

// loadDevenvImages builds the images for hosted Devenvs from the local cluster's own programs, and returns the chart
// values that offer that Kubernetes version.
func loadDevenvImages(ctx context.Context, s *command.Session, dir state.Dir, workers bool) (install.Values, error) {
	controlPlane, version, err := devenvimage.ControlPlane(ctx, s.Err, programs.KubernetesMinor)
	if err != nil {
		return nil, err
	}
	tag, err := image.Name("dormouse.invalid/kubernetes:"+version, controlPlane)
	if err != nil {
		return nil, err
	}
	release := install.Values{"version": version, "image": tag.String()}
	loaded := make(chan error, 1)
	go func() { loaded <- node.LoadImages(ctx, dir, image.Named{tag: controlPlane}) }()
	if workers {
		var folder string
		folder, err = buildWorker(ctx, s, programs.KubernetesMinor, dir.Images())
		release["workerImage"] = "host:" + filepath.Base(folder)
	}
	// Wait for the load even if the worker's build failed.
	loadErr := <-loaded
	if err := errors.Join(err, loadErr); err != nil {
		return nil, err
	}
	return install.Values{
		"families": install.Values{"devenvs": true},
		"devenvs":  install.Values{"hosted": install.Values{"versions": install.List(release), "workerDiskSize": "8Gi"}},
	}, nil
}
