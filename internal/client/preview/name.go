// Package preview finds, creates, locks and extends Previews, with the caller's own rights.
package preview

import (
	"cmp"
	"regexp"
	"strings"

	"dormouse.dev/dormouse/internal/reconcile/children"
)

// maxShortName leaves room for the longest prefix of a class.
const maxShortName = 30

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// ShortName turns any text, such as a branch's name, into the name of a preview. Text that is such a name already stays as it is.
// Any other ends in a hash of the whole text, so that feature/login and feature-login differ.
func ShortName(text string) string { return Fit(text, maxShortName, "branch") }

// Fit is ShortName for a name of at most limit characters. fallback stands in for a text that has no Latin letter or digit.
func Fit(text string, limit int, fallback string) string {
	plain := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(text), "-"), "-")
	if plain == text && text != "" && len(text) <= limit {
		return text
	}
	return children.UniqueName(limit, text, cmp.Or(plain, fallback))
}
