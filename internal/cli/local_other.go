//go:build !linux

package cli

import (
	"context"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/install"
)

func needsLinux(use string) *cobra.Command {
	return &cobra.Command{Use: use, Short: "Needs Linux", DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return errors.New(use + " needs Linux; " + useAnyCluster)
	}}
}

func (*session) localCommands() []*cobra.Command {
	return []*cobra.Command{needsLinux("up"), needsLinux("down")}
}

func (*session) imageLoadCommand() *cobra.Command { return needsLinux("load") }

func (*session) imageGuestCommand() *cobra.Command { return needsLinux("guest") }

func (*session) imageWorkerCommand() *cobra.Command { return needsLinux("worker") }

func inDevenvCommand() *cobra.Command { return &cobra.Command{Use: "in-devenv", Hidden: true} }

func (*session) hostCommands() []*cobra.Command { return nil }

func (*session) withQEMU(context.Context, v1.Image, bool) (v1.Image, error) {
	return nil, errors.New("the image with QEMU is built from Debian's packages, on Linux")
}

func (*session) equipIfLocal(context.Context, func(string) bool) (install.Values, error) {
	return nil, nil
}

func (*session) inDeviceCommand() *cobra.Command {
	return &cobra.Command{Use: "in-device", Hidden: true}
}
