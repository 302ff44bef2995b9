//go:build !linux

package setup

import (
	"context"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
)

// NeedsLinux returns a command that only says that it needs Linux.
func NeedsLinux(use string) *cobra.Command {
	return &cobra.Command{
		Use:                use,
		Short:              "Needs Linux",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(use + " needs Linux; " + useAnyCluster)
		},
	}
}

// LocalCommands returns placeholders for the commands of the local cluster.
func LocalCommands(*command.Session) []*cobra.Command {
	return []*cobra.Command{NeedsLinux("up"), NeedsLinux("down")}
}

func imageLoadCommand(*command.Session) *cobra.Command { return NeedsLinux("load") }

func imageGuestCommand(*command.Session) *cobra.Command { return NeedsLinux("guest") }

func imageWorkerCommand(*command.Session) *cobra.Command { return NeedsLinux("worker") }

func withQEMU(context.Context, *command.Session, v1.Image, bool) (v1.Image, error) {
	return nil, errors.New("the image with QEMU is built from Debian's packages, on Linux")
}

func loadImagesIfLocal(context.Context, *command.Session, familyChoice) (install.Values, error) {
	return nil, nil
}
