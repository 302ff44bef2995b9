package manifests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/importer"
	"dormouse.dev/dormouse/internal/cli/validate"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// ImportCommand returns "dormouse import".
func ImportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import (FILE... | --from-cluster)",
		Short: "Convert another operator's manifests to Dormouse's",
		Long: "Convert another operator's manifests to Dormouse's, on standard output.\n\n" +
			"A FILE may be a folder, or - for standard input. Other objects pass through. Warnings say\n" +
			"what cannot be carried, and what will behave differently. After an error nothing is printed.",
		Example: "  dormouse import apps/ | kubectl apply -f -\n  dormouse import --from-cluster -n shop > shop.yaml",
	}
	live := cmd.Flags().Bool("from-cluster", false, "read the objects of the cluster, and change none")
	allNamespaces := cmd.Flags().BoolP("all-namespaces", "A", false, "with --from-cluster, read every namespace")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		switch {
		case *live == (len(paths) > 0), *allNamespaces && !*live:
			return errors.New("give either files, or --from-cluster with -n or -A; see: dormouse import --help")
		case !*live:
			documents, err := manifest.ReadAll(paths, s.In)
			return convert(cmd.Context(), s, documents, command.Lines(err))
		}
		documents, err := readOriginals(cmd.Context(), s, *allNamespaces)
		if err != nil {
			return err
		}
		return convert(cmd.Context(), s, documents, nil)
	}
	return cmd
}

func readOriginals(ctx context.Context, s *command.Session, allNamespaces bool) ([]*manifest.Document, error) {
	c, err := s.Connect()
	if err != nil {
		return nil, err
	}
	server, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return nil, err
	}
	documents, warnings, err := importer.ReadCluster(ctx, server, c, string(c.Scope(allNamespaces)))
	for _, warning := range warnings {
		fmt.Fprintln(s.Err, "warning:", health.Plain(warning))
	}
	return documents, err
}

// convert converts documents, and prints them unless there is an error. faults has the errors that were found while
// reading them.
func convert(ctx context.Context, s *command.Session, documents []*manifest.Document, failures []string) error {
	validator, err := validate.New()
	if err != nil {
		return err
	}
	var converted [][]byte
	for _, document := range importer.Join(documents) {
		result := importer.Result{Objects: []*unstructured.Unstructured{&document.Unstructured}}
		if importer.Converts(&document.Unstructured) {
			result, err = importer.Convert(&document.Unstructured)
			if err != nil {
				failures = append(failures, fmt.Sprintf("%s: %v", document, err))
			}
		} else if document.Text != nil {
			converted = append(converted, append(bytes.TrimSuffix(document.Text, []byte("\n")), '\n'))
			continue
		}
		for _, message := range document.Misread {
			failures = append(failures, fmt.Sprintf("%s: %s", document, message))
		}
		for _, warning := range result.Warnings {
			fmt.Fprintln(s.Err, health.Plain(fmt.Sprintf("warning: %s: %s", document, warning)))
		}
		for _, object := range result.Objects {
			if validate.Ours(object) && object != &document.Unstructured {
				for _, failure := range validator.Check(ctx, object) {
					failures = append(failures, fmt.Sprintf("%s: %v", document, failure))
				}
			}
			text, err := yaml.Marshal(object.Object)
			if err != nil {
				return err
			}
			converted = append(converted, text)
		}
	}
	// Print nothing after an error. If partial output were piped to kubectl apply --prune, the missing objects would be
	// deleted.
	if err := s.FailWith(failures); err != nil {
		return err
	}
	if !slices.ContainsFunc(documents, func(document *manifest.Document) bool { return importer.Converts(&document.Unstructured) }) {
		fmt.Fprintf(s.Err, "warning: nothing was converted, and %s passed through unchanged; import knows the kinds of %s\n",
			health.Count(len(documents), "object"), importer.Originals)
	}
	_, err = s.Out.Write(bytes.Join(converted, []byte("---\n")))
	return err
}
