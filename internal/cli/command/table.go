package command

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// maxWhy keeps a table readable. dormouse status has the rest.
	maxWhy  = 72
	NotSeen = "not seen by the controller yet"
)

func ShortWhy(why string) string {
	letters := []rune(cmp.Or(why, NotSeen))
	if len(letters) > maxWhy {
		return string(letters[:maxWhy-3]) + "..."
	}
	return string(letters)
}

// PrintListing prints a heading and its rows. The first column is the namespace, which is shown only when all are listed.
func (s *Session) PrintListing(c *Cluster, rows [][]string, everywhere bool) error {
	switch {
	case len(rows) == 1 && everywhere:
		fmt.Fprintln(s.Err, "Nothing found.")
		return nil
	case len(rows) == 1:
		fmt.Fprintf(s.Err, "Nothing found in namespace %s.\n", c.Namespace)
		return nil
	case !everywhere:
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return PrintRows(s.Out, rows)
}

func PrintRows(to io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		for i := range cells {
			cells[i] = cmp.Or(health.Plain(cells[i]), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// Labelled writes one line of a description, unless there is nothing to say.
func Labelled(table *tabwriter.Writer, label, value string) {
	if value != "" {
		fmt.Fprintf(table, "%s\t%s\n", label, health.Plain(value))
	}
}
