package setup

import (
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/guest"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/qemuimage"
)

// withQEMU builds the runtime's image by adding a QEMU layer to Dormouse's own image.
func withQEMU(ctx context.Context, s *command.Session, self v1.Image, compress bool) (v1.Image, error) {
	return qemuimage.AddTo(ctx, s.Err, self, compress)
}

// loadMachineImages loads the runtime's image and the small guest image into the local cluster, and returns the name of
// the runtime's image.
func loadMachineImages(ctx context.Context, s *command.Session, dir state.Dir, self v1.Image) (string, error) {
	if err := guest.Install(ctx, s.Err, dir.Images()); err != nil {
		return "", err
	}
	runtime, err := withQEMU(ctx, s, self, false)
	if err != nil {
		return "", err
	}
	tag, err := image.Name(image.LocalRepository+"-qemu", runtime)
	if err != nil {
		return "", err
	}
	return tag.String(), node.LoadImages(ctx, dir, image.Named{tag: runtime})
}

func imageGuestCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "guest FOLDER|REFERENCE",
		Short:   "Build the small boot image, into a host's image folder or for a registry",
		Args:    command.Arguments(1, 1),
		Example: "  dormouse image guest /var/lib/dormouse/images\n  dormouse image guest --push registry.example.com/tiny:1",
	}
	push := cmd.Flags().Bool("push", false, "push it, with the credentials of docker login")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*push {
			if err := guest.Install(cmd.Context(), s.Err, args[0]); err != nil {
				return err
			}
			fmt.Fprintln(s.Out, "host:"+guest.Name)
			return nil
		}
		folder, err := guest.Build(cmd.Context(), s.Err)
		if err != nil {
			return err
		}
		reference, err := pushBootImage(cmd.Context(), args[0], folder)
		if err != nil {
			return err
		}
		fmt.Fprintln(s.Out, reference)
		return nil
	}
	return cmd
}

func pushBootImage(ctx context.Context, reference, folder string) (string, error) {
	tag, err := name.NewTag(reference)
	if err != nil {
		return "", err
	}
	built, err := guest.Pack(folder)
	if err != nil {
		return "", err
	}
	return tag.String(), image.Push(ctx, tag, built)
}
