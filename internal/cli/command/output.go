package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Format is the value of the -o flag. It is empty when the output is meant for a person.
type Format string

// String implements pflag.Value.
func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "json|yaml" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("want json or yaml")
	}
	*f = Format(value)
	return nil
}

// FormatFlag adds the -o flag to cmd, and returns its value.
func FormatFlag(cmd *cobra.Command) *Format {
	var chosen Format
	cmd.Flags().VarP(&chosen, "output", "o", "print the result for a program")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return &chosen
}

// Print writes value as JSON if that was chosen, and otherwise as YAML.
func (f *Format) Print(to io.Writer, value any) error {
	if *f == "json" {
		encoder := json.NewEncoder(to)
		encoder.SetIndent("", "    ")
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = to.Write(text)
	}
	return err
}

// Printable sets target's apiVersion and kind and clears its managedFields, so that it prints as it would with kubectl.
// It modifies target, and returns it.
func Printable(target v1alpha1.Object) v1alpha1.Object {
	target.GetObjectKind().SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(children.KindOf(target)))
	target.SetManagedFields(nil)
	return target
}

// Lines splits the message of err into lines, which separates joined errors. For nil it returns an empty slice, which
// is encoded as [] and not as null.
func Lines(err error) []string {
	if err == nil {
		return []string{}
	}
	return strings.Split(err.Error(), "\n")
}

// FailWith prints each message as an error, and returns ExitStatus(1). It returns nil if there are none.
func (s *Session) FailWith(failures []string) error {
	for _, failure := range failures {
		fmt.Fprintln(s.Err, "error:", health.Plain(failure))
	}
	if len(failures) > 0 {
		return ExitStatus(1)
	}
	return nil
}

// ListOf wraps targets in a List, as kubectl get -o yaml does.
func ListOf[Kind v1alpha1.Object](targets []Kind) TargetList {
	list := TargetList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []v1alpha1.Object{}}
	for _, target := range targets {
		list.Items = append(list.Items, Printable(target))
	}
	return list
}

// Ago formats a time in the past, as in "5m ago". It returns "" for nil.
func Ago(then *metav1.Time) string {
	if then == nil {
		return ""
	}
	return duration.HumanDuration(time.Since(then.Time)) + " ago"
}

// Took formats the time between start and end, rounded to 10 microseconds.
func Took(start, end time.Time) string { return end.Sub(start).Round(10 * time.Microsecond).String() }

// DescribeEnd formats an expiry time, as in "in 3h". It returns "never" for nil.
func DescribeEnd(end *metav1.Time, now time.Time) string {
	if end == nil {
		return "never"
	}
	return "in " + duration.HumanDuration(max(0, end.Sub(now)))
}

// TargetList is a v1 List of Dormouse's objects, which may be of different kinds.
type TargetList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []v1alpha1.Object `json:"items"`
}
