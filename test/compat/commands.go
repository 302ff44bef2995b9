//go:build linux

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"dormouse.dev/dormouse/internal/cli"
)

func commands() (surface, error) {
	found := surface{}
	found.addCommand(cli.Commands())
	return found, nil
}

// addCommand takes hidden ones too, since pods that an earlier release made still run them.
func (s surface) addCommand(command *cobra.Command) {
	path := command.CommandPath()
	s[path] = "command"
	for _, alias := range command.Aliases {
		s[path+" or "+alias] = "alias"
	}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		s[path+" --"+flag.Name] = flag.Value.Type()
		if flag.Shorthand != "" {
			s[path+" -"+flag.Shorthand] = flag.Name
		}
		if flag.Annotations[cobra.BashCompOneRequiredFlag] != nil {
			s.limit(path, "requires --"+flag.Name, "yes")
		}
	})
	for _, below := range command.Commands() {
		s.addCommand(below)
	}
}
