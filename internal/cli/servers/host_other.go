//go:build !linux

package servers

import (
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
)

// linuxCommands returns nothing, as hosts, devices and workers are Linux.
func linuxCommands(*command.Session) []*cobra.Command { return nil }
