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
	// maxWhy is the width of a table's WHY column. dormouse status prints the full text.
	maxWhy = 72
	// NotSeen is shown in place of a status that the controller has not written yet.
	NotSeen = "not seen by the controller yet"
)

// ShortWhy truncates status.why to fit a table. It returns NotSeen if why is empty.
func ShortWhy(why string) string {
	letters := []rune(cmp.Or(why, NotSeen))
	if len(letters) > maxWhy {
		return string(letters[:maxWhy-3]) + "..."
	}
	return string(letters)
}

// PrintListing prints a table whose first row is the heading, or a notice if there is no other row. The first column
// must be the namespace, which is printed only when all namespaces are listed.
func (s *Session) PrintListing(c *Cluster, rows [][]string, allNamespaces bool) error {
	switch {
	case len(rows) == 1 && allNamespaces:
		fmt.Fprintln(s.Err, "Nothing found.")
		return nil
	case len(rows) == 1:
		fmt.Fprintf(s.Err, "Nothing found in namespace %s.\n", c.Namespace)
		return nil
	case !allNamespaces:
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return PrintRows(s.Out, rows)
}

// PrintRows prints rows as aligned columns, with a dash in each empty cell.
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

// Labelled writes one "label value" line of a description. It writes nothing if value is empty.
func Labelled(table *tabwriter.Writer, label, value string) {
	if value != "" {
		fmt.Fprintf(table, "%s\t%s\n", label, health.Plain(value))
	}
}
