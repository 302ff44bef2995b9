package console

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"time"

	"dormouse.dev/dormouse/internal/power/savings"
)

// seesSavings returns a function that says whether the caller may see what was saved in a namespace. The record is in none, so
// the API server lets only those read it who may do so everywhere. The shared console reads it for the others.
func (c *caller) seesSavings(ctx context.Context) func(namespace string) bool {
	_, isShared := c.rights.(watchedRights)
	everywhere := !isShared || c.rights.allows(ctx, action("list", "SavingsRecord", "", ""))
	answers := map[string]bool{}
	return func(namespace string) bool {
		if everywhere {
			return true
		}
		answer, known := answers[namespace]
		if !known {
			answer = c.rights.allows(ctx, action("list", "SavingsRecord", namespace, ""))
			answers[namespace] = answer
		}
		return answer
	}
}

// savings returns what dormouse report would.
func (c *caller) savings(request *http.Request) (*savings.Report, error) {
	by := cmp.Or(request.FormValue("by"), "namespace")
	query, err := savings.ParseQuery(request.FormValue("month"), request.FormValue("since"), by, time.Now())
	if err != nil {
		return nil, httpError{http.StatusBadRequest, err.Error()}
	}
	query.Sees = c.seesSavings(request.Context())
	return savings.Read(request.Context(), c.records, query)
}

func (c *caller) savingsCSV(request *http.Request) ([]byte, error) {
	report, err := c.savings(request)
	if err != nil {
		return nil, err
	}
	// Without a byte order mark, Excel takes the names for another encoding.
	sheet := bytes.NewBufferString("\ufeff")
	err = report.WriteCSV(sheet)
	return sheet.Bytes(), err
}

func (c *caller) advice(request *http.Request) (*savings.Advice, error) {
	sees := c.seesSavings(request.Context())
	return savings.ReadAdvice(request.Context(), c.records, time.Now(), func(track *savings.Track) bool { return sees(track.Namespace) })
}
