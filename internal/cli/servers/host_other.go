//go:build !linux

package servers

import (
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
)

// linuxCommands returns no commands, because hosts, devices and workers run only on Linux.
func linuxCommands(*command.Session) []*cobra.Command { return nil }
