package cli

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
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

func formatFlag(cmd *cobra.Command) *format {
	var chosen format
	cmd.Flags().VarP(&chosen, "output", "o", "print the result for a program")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return &chosen
}

func (f *format) print(to io.Writer, value any) error { //nolint:forbidigo // It becomes JSON.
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

// printable returns target as kubectl would show it.
func printable(target v1alpha1.Object) v1alpha1.Object {
	target.GetObjectKind().SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(children.KindOf(target)))
	target.SetManagedFields(nil)
	return target
}

// Nearly every message is made of these.
var nameOf, summary, plain = power.NameOf, power.Summary, health.Plain
