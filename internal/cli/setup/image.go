package setup

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/packaging/image"
)

// ImageCommand returns "dormouse image" and its subcommands.
func ImageCommand(s *command.Session) *cobra.Command {
	var reference string
	push := selfImageCommand(s, &cobra.Command{
		Use:   "push REGISTRY/REPOSITORY[:TAG]",
		Short: "Build Dormouse's image and push it, with the credentials of docker login",
	},
		true, func(args []string) string { return args[0] },
		func(ctx context.Context, _ []string, tag name.Tag, self v1.Image) error {
			fmt.Fprintln(s.Err, "pushing", tag)
			return image.Push(ctx, tag, self)
		})
	save := selfImageCommand(s, &cobra.Command{
		Use:   "save FILE",
		Short: "Build Dormouse's image into an archive, for kind, k3d or docker to load",
	},
		false, func([]string) string { return reference },
		func(_ context.Context, args []string, tag name.Tag, self v1.Image) error {
			file, err := os.Create(args[0])
			if err != nil {
				return err
			}
			err = image.Save(file, image.Named{tag: self})
			return errors.Join(err, file.Close())
		})
	save.Flags().StringVar(&reference, "name", image.LocalRepository, "the image's name in the archive")

	cmd := command.Group("image", "Build Dormouse's own images, or load images into the local cluster")
	cmd.AddCommand(push, save, imageLoadCommand(s), imageGuestCommand(s), imageWorkerCommand(s))
	return cmd
}

// selfImageCommand sets up cmd to build Dormouse's image, pass it to deliver, and print its name.
func selfImageCommand(s *command.Session, cmd *cobra.Command, compress bool, reference func(args []string) string,
	deliver func(ctx context.Context, args []string, tag name.Tag, self v1.Image) error,
) *cobra.Command {
	source := image.Source{Compress: compress}
	cmd.Flags().StringVar(&source.Arch, "arch", "",
		"amd64 or arm64; another than this machine's is compiled from the checkout that you are in")
	cmd.Flags().StringVar(&source.Binary, "binary", "", "use this Linux build of dormouse, such as the one in a release archive")
	cmd.Flags().StringArrayVar(&source.Programs, "add", nil,
		"put this Linux `program`, such as omnictl, into /usr/bin too; can be repeated")
	addQEMU := cmd.Flags().Bool("with-qemu", false, "add Debian's QEMU, for the chart's machines.image")
	cmd.MarkFlagsMutuallyExclusive("arch", "binary")
	cmd.Args = command.Arguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fmt.Fprintln(s.Err, "building the image")
		self, err := image.Self(cmd.Context(), source)
		if err == nil && *addQEMU {
			self, err = withQEMU(cmd.Context(), s, self, compress)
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
		fmt.Fprintln(s.Out, tag)
		return nil
	}
	return cmd
}
