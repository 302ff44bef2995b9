package command

import (
	"errors"
	"io"
	"strings"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/preview"
)

// PrintPreviews prints a table of previews.
func PrintPreviews(to io.Writer, all []v1alpha1.Preview) error {
	rows := [][]string{{"PREVIEW", "NAMESPACE", "OWNER", "STATE", "EXPIRES", "ADDRESS"}}
	for i, one := range all {
		rows = append(rows, []string{
			preview.NameOf(&all[i]),
			one.Name,
			one.Spec.Owner,
			string(one.Status.State),
			DescribeEnd(one.Status.ExpiresAt, time.Now()),
			strings.Join(one.Status.URLs, " "),
		})
	}
	return PrintRows(to, rows)
}

// PolicyMessage reduces a refusal by one of Dormouse's admission policies to the policy's own message. It returns any other error
// unchanged.
func PolicyMessage(err error) error {
	if err == nil || !strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'dormouse-") {
		return err
	}
	_, message, _ := strings.Cut(err.Error(), "denied request: ")
	return errors.New(message)
}
