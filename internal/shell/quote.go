// Package shell puts users' text into commands for a POSIX shell.
package shell

import (
	"regexp"
	"strings"
)

var needsNoQuotes = regexp.MustCompile(`^[\w./+:@-]+$`)

// Quote returns text as one word. It adds quotes only where they are needed, because people read some of these commands.
func Quote(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
