// Command dormouse is the command line, and every server, of Dormouse.
package main

import (
	"os"

	"dormouse.dev/dormouse/internal/cli"
)

func main() { os.Exit(cli.Main()) }
