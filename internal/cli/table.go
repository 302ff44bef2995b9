package cli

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
	notSeen = "not seen by the controller yet"
)

func shortWhy(why string) string {
	letters := []rune(cmp.Or(why, notSeen))
	if len(letters) > maxWhy {
		return string(letters[:maxWhy-3]) + "..."
	}
	return string(letters)
}

// printListing prints a heading and its rows. The first column is the namespace, which is shown only when all are listed.
func (s *session) printListing(c *cluster, rows [][]string, everywhere bool) error {
	switch {
	case len(rows) == 1 && everywhere:
		fmt.Fprintln(s.err, "Nothing found.")
		return nil
	case len(rows) == 1:
		fmt.Fprintf(s.err, "Nothing found in namespace %s.\n", c.namespace)
		return nil
	case !everywhere:
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return printRows(s.out, rows)
}

func printRows(to io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		for i := range cells {
			cells[i] = cmp.Or(health.Plain(cells[i]), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// labelled writes one line of a description, unless there is nothing to say.
func labelled(table *tabwriter.Writer, label, value string) {
	if value != "" {
		fmt.Fprintf(table, "%s\t%s\n", label, health.Plain(value))
	}
}
