package manifests

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/importer"
	"dormouse.dev/dormouse/internal/cli/validate"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// validation is the result of dormouse validate.
type validation struct {
	// Valid counts Dormouse's objects that have no errors. Skipped counts objects of other API groups.
	Valid   int      `json:"valid"`
	Skipped int      `json:"skipped"`
	Errors  []string `json:"errors"`
}

// ValidateCommand returns "dormouse validate".
func ValidateCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check manifests without a cluster, by the same rules as the server",
		Long: "Check manifests without a cluster, by the same rules as the server.\n\n" +
			"A FILE may be a folder, or - for standard input. Objects of other APIs are skipped.",
		Args: command.Arguments(1, -1),
	}
	output := command.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		validator, err := validate.New()
		if err != nil {
			return err
		}
		documents, err := manifest.ReadAll(paths, s.In)
		result := validation{Errors: command.Lines(err)}
		for _, document := range documents {
			validator.AddTemplate(&document.Unstructured)
		}
		for _, document := range documents {
			var failures []error
			switch {
			case importer.Converts(&document.Unstructured):
				failures = []error{
					errors.New("apiVersion: this is another operator's kind; convert it with: dormouse import " + document.File),
				}
			case !validate.Ours(&document.Unstructured):
				result.Skipped++
				for _, message := range document.Misread {
					fmt.Fprintln(s.Err, health.Plain(fmt.Sprintf("warning: %s: %s", document, message)))
				}
			default:
				failures = validator.Check(cmd.Context(), &document.Unstructured)
				for _, message := range document.Misread {
					failures = append(failures, errors.New(message))
				}
				if len(failures) == 0 {
					result.Valid++
				}
			}
			for _, failure := range failures {
				result.Errors = append(result.Errors, fmt.Sprintf("%s: %v", document, failure))
			}
		}
		if *output != "" {
			if err := output.Print(s.Out, result); err != nil || len(result.Errors) == 0 {
				return err
			}
			return command.ExitStatus(1)
		}
		fmt.Fprintf(s.Out, "%d valid, %d skipped, %s\n", result.Valid, result.Skipped, health.Count(len(result.Errors), "error"))
		return s.FailWith(result.Errors)
	}
	return cmd
}
