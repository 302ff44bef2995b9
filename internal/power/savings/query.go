package savings

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
)

// Query says what a report covers, and how it is grouped.
type Query struct {
	// From is the start of the first day, and To the end of the last.
	From, To time.Time
	// By is namespace, kind, owner or label=KEY.
	By string
	// Each field of Prices that is set takes the place of what was recorded.
	Prices v1alpha1.Prices
	// Sees, if set, says which namespaces count.
	Sees func(namespace string) bool
}

// ParseQuery reads a user's words. month is such as 2026-01, or last. since is a date, or a length such as 30d. With neither,
// the period is the present month.
func ParseQuery(month, since, by string, now time.Time) (query Query, err error) {
	today := now.UTC().Truncate(Day)
	thisMonth := today.AddDate(0, 0, 1-today.Day())
	query = Query{From: thisMonth, To: today.Add(Day), By: by}
	switch {
	case month != "" && since != "":
		return query, errors.New("give a month or a start, and not both")
	case month == "last":
		query.From = thisMonth.AddDate(0, -1, 0)
		query.To = thisMonth
	case month != "":
		query.From, err = time.Parse("2006-01", month)
		if err != nil {
			return query, fmt.Errorf("%q is not a month; write one such as %s, or last", month, today.Format("2006-01"))
		}
		query.To = query.From.AddDate(0, 1, 0)
	case since != "":
		query.From, err = parseStart(since, query.To)
		if err != nil {
			return query, err
		}
	}
	if query.From.After(today) {
		return query, fmt.Errorf("%s has not begun in UTC; choose an earlier time", DayName(query.From))
	}
	if tomorrow := today.Add(Day); query.To.After(tomorrow) {
		query.To = tomorrow
	}
	if query.To.Sub(query.From) > TotalsKept {
		return query, fmt.Errorf("the record is kept for %d days; choose a later start", TotalsKept/Day)
	}
	key, isLabel := strings.CutPrefix(by, "label=")
	if isLabel && len(validation.IsQualifiedName(key)) == 0 || by == "namespace" || by == "kind" || by == "owner" {
		return query, nil
	}
	return query, fmt.Errorf("a report cannot be grouped by %q; choose namespace, kind, owner or label=KEY", by)
}

func parseStart(text string, end time.Time) (time.Time, error) {
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, nil
	}
	length, err := lifetime.Parse(text)
	if err != nil || length%Day != 0 {
		return time.Time{}, fmt.Errorf("%q is not a start; write a date such as %s, or whole days such as 30d", text, DayName(end.Add(-Day)))
	}
	return end.Add(-length), nil
}
