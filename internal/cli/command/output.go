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

// format is the value of -o. When empty, output is for a person.
type format string

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "json|yaml" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("want json or yaml")
	}
	*f = format(value)
	return nil
}

func FormatFlag(cmd *cobra.Command) *format {
	var chosen format
	cmd.Flags().VarP(&chosen, "output", "o", "print the result for a program")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return &chosen
}

func (f *format) Print(to io.Writer, value any) error {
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

// Printable returns target as kubectl would show it.
func Printable(target v1alpha1.Object) v1alpha1.Object {
	target.GetObjectKind().SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(children.KindOf(target)))
	target.SetManagedFields(nil)
	return target
}

func Lines(err error) []string {
	if err == nil {
		return []string{}
	}
	return strings.Split(err.Error(), "\n")
}

func (s *Session) FailWith(faults []string) error {
	for _, fault := range faults {
		fmt.Fprintln(s.Err, "error:", health.Plain(fault))
	}
	if len(faults) > 0 {
		return ExitStatus(1)
	}
	return nil
}

func ListOf[Kind v1alpha1.Object](targets []Kind) TargetList {
	list := TargetList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []v1alpha1.Object{}}
	for _, target := range targets {
		list.Items = append(list.Items, Printable(target))
	}
	return list
}

func Ago(then *metav1.Time) string {
	if then == nil {
		return ""
	}
	return duration.HumanDuration(time.Since(then.Time)) + " ago"
}

func Took(start, end time.Time) string { return end.Sub(start).Round(10 * time.Microsecond).String() }

func DescribeEnd(end *metav1.Time, now time.Time) string {
	if end == nil {
		return "never"
	}
	return "in " + duration.HumanDuration(max(0, end.Sub(now)))
}

type TargetList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []v1alpha1.Object `json:"items"`
}
