//go:build linux

package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"dormouse.dev/dormouse/internal/cli"
)

func cliReference() string {
	var page strings.Builder
	page.WriteString(
		"# Command reference\n\nEvery command also takes kubectl's flags. [Command line](../cli.md) has what the commands share.\n")
	for _, command := range cli.Commands().Commands() {
		describeCommand(&page, command)
	}
	return page.String()
}

func describeCommand(page *strings.Builder, command *cobra.Command) {
	if command.Hidden {
		return
	}
	if !command.HasSubCommands() {
		fmt.Fprintf(page, "\n## %s\n\n```text\n%s\n\n%s\n```\n", command.CommandPath(), command.UseLine(),
			strings.TrimSpace(cmp.Or(command.Long, command.Short)+"\n\n"+command.Example))
		heading := "\n| Flag | Default | Meaning |\n|---|---|---|\n"
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				page.WriteString(heading + describeFlag(flag))
				heading = ""
			}
		})
	}
	for _, below := range command.Commands() {
		describeCommand(page, below)
	}
}

func describeFlag(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	name := strings.TrimSpace("--" + flag.Name + " " + value)
	preset := ""
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	switch flag.DefValue {
	case "", "false", "0", "0s", "[]":
	default:
		preset = code(flag.DefValue)
	}
	return fmt.Sprintf("| %s | %s | %s |\n", code(name), preset, cell(usage))
}
