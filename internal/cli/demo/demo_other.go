//go:build !linux

package demo

import (
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/setup"
)

// Command returns a placeholder, as the demos need the local cluster.
func Command(*command.Session) *cobra.Command { return setup.NeedsLinux("demo") }
