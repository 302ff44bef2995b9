package health

import (
	"fmt"
	"strings"
	"unicode"
)

// maxMessage keeps a message within what an event may carry.
const maxMessage = 1000

// Clip shortens a message that is too long for status and events.
func Clip(message string) string { return ClipTo(message, maxMessage) }

// ClipTo shortens a message to at most limit bytes. It is idempotent.
func ClipTo(message string, limit int) string {
	const ellipsis = "..."
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit-len(ellipsis)], "") + ellipsis
}

// Plain replaces control characters with spaces, so that untrusted text cannot send escape sequences to a terminal.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Some lists the first few of names, and counts the rest.
func Some(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Count returns n with its noun, such as "1 pod" or "3 pods".
func Count[N int | int32](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
