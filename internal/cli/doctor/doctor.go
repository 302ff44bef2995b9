// Package doctor looks for what keeps Dormouse from working on a cluster or a host. It changes nothing.
package doctor

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Verdict is the outcome of a check.
type Verdict string

// A Warning limits what Dormouse can do, and a Failure stops something that is in use.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Failure Verdict = "failure"
	Skipped Verdict = "skipped"
)

// Finding is what one check saw.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	Remedy  string  `json:"remedy,omitempty"`
}

func pass(message string) Finding { return Finding{Verdict: OK, Message: message} }

func warn(message, remedy string) Finding {
	return Finding{Verdict: Warning, Message: message, Remedy: remedy}
}

func fail(message, remedy string) Finding {
	return Finding{Verdict: Failure, Message: message, Remedy: remedy}
}

// unreadable returns the finding for a check that could not read what it needs. The check is skipped if that was forbidden,
// and otherwise fails.
func unreadable(what string, err error) Finding {
	if apierrors.IsForbidden(err) {
		return Finding{Verdict: Skipped, Message: "you may not read " + what, Remedy: "have an administrator run this"}
	}
	return fail(fmt.Sprintf("%s could not be read: %v", what, err), "check the API server, and try again")
}

// named sets the name of the check on each of its findings.
func named(check string, findings ...Finding) []Finding {
	for i := range findings {
		findings[i].Check = check
	}
	return findings
}
