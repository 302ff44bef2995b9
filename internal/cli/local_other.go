//go:build !linux

package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func needsLinux(use string) *cobra.Command {
	return &cobra.Command{Use: use, Short: "Needs Linux", DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return errors.New("the local cluster needs Linux; " + useAnyCluster)
	}}
}

func (*session) localCommands() []*cobra.Command {
	return []*cobra.Command{needsLinux("demo"), needsLinux("up"), needsLinux("down")}
}

func (*session) imageLoadCommand() *cobra.Command { return needsLinux("load") }

func (*session) loadSelfIfLocal(context.Context) (string, error) { return "", nil }

func (*session) inDeviceCommand() *cobra.Command {
	return &cobra.Command{Use: "in-device", Hidden: true}
}
