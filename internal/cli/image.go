package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/packaging/image"
)

func (s *session) imageCommand() *cobra.Command {
	var reference string
	push := s.selfImageCommand(&cobra.Command{Use: "push REGISTRY/REPOSITORY[:TAG]", Short: "Build Dormouse's image and push it, with the credentials of docker login"},
		true, func(args []string) string { return args[0] },
		func(ctx context.Context, _ []string, tag name.Tag, self v1.Image) error {
			fmt.Fprintln(s.err, "pushing", tag)
			return image.Push(ctx, tag, self)
		})
	save := s.selfImageCommand(&cobra.Command{Use: "save FILE", Short: "Build Dormouse's image into an archive, for kind, k3d or docker to load"},
		false, func([]string) string { return reference },
		func(_ context.Context, args []string, tag name.Tag, self v1.Image) error {
			file, err := os.Create(args[0])
			if err != nil {
				return err
			}
			return errors.Join(image.Save(file, image.Named{tag: self}), file.Close())
		})
	save.Flags().StringVar(&reference, "name", image.LocalRepository, "the image's name in the archive")

	cmd := groupCommand("image", "Build Dormouse's own images, or load images into the local cluster")
	cmd.AddCommand(push, save, s.imageLoadCommand(), s.imageGuestCommand(), s.imageWorkerCommand())
	return cmd
}

// selfImageCommand finishes a command that builds Dormouse's image, delivers it, and prints its name.
func (s *session) selfImageCommand(cmd *cobra.Command, compress bool, reference func(args []string) string,
	deliver func(ctx context.Context, args []string, tag name.Tag, self v1.Image) error,
) *cobra.Command {
	source := image.Source{Compress: compress}
	cmd.Flags().StringVar(&source.Arch, "arch", "", "amd64 or arm64; another than this machine's is compiled from the checkout that you are in")
	cmd.Flags().StringVar(&source.Binary, "binary", "", "use this Linux build of dormouse, such as the one in a release archive")
	cmd.Flags().StringArrayVar(&source.Programs, "add", nil, "put this Linux `program`, such as omnictl, into /usr/bin too; can be repeated")
	withQEMU := cmd.Flags().Bool("with-qemu", false, "add Debian's QEMU, for the chart's machines.image")
	cmd.MarkFlagsMutuallyExclusive("arch", "binary")
	cmd.Args = arguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fmt.Fprintln(s.err, "building the image")
		self, err := image.Self(cmd.Context(), source)
		if err == nil && *withQEMU {
			self, err = s.withQEMU(cmd.Context(), self, compress)
		}
		if err != nil {
			return err
		}
		tag, err := image.Name(reference(args), self)
		if err != nil {
			return err
		}
		if err := deliver(cmd.Context(), args, tag, self); err != nil {
			return err
		}
		fmt.Fprintln(s.out, tag)
		return nil
	}
	return cmd
}
