package previews

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/previews/render"
	"dormouse.dev/dormouse/internal/power/lifetime"
)

// upFlags are the flags of "dormouse preview up".
type upFlags struct {
	source             render.Source
	release            string
	hostKeys, urlKeys  []string
	expose, seedFlags  []string
	ttl, after         string
	deleteEmptyDirData bool
	class              *string
	timeout            time.Duration

	// seeds is seedFlags once it has been parsed.
	seeds map[string]v1alpha1.NamespacedRef
}

// chartFlags are those that mean nothing without --chart.
var chartFlags = []string{"values", "set", "set-string", "set-json", "set-file", "set-host", "set-url", "version", "repo", "plain-http"}

func (f *upFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.source.Chart, "chart", "", "a Helm chart: a folder, an archive, a URL, oci://... or REPOSITORY/NAME")
	flags.StringVarP(&f.source.Kustomization, "kustomize", "k", "", "a folder with a kustomization")
	flags.StringArrayVarP(&f.source.Files, "filename", "f", nil,
		"a manifest, a folder of them, or - for standard input; with --chart, the same as --values")

	flags.StringSliceVar(&f.source.Values.ValueFiles, "values", nil, "read values of the chart from a file")
	flags.StringArrayVar(&f.source.Values.Values, "set", nil, "set values of the chart, as for helm")
	flags.StringArrayVar(&f.source.Values.StringValues, "set-string", nil, "set values of the chart as text")
	flags.StringArrayVar(&f.source.Values.JSONValues, "set-json", nil, "set values of the chart as JSON")
	flags.StringArrayVar(&f.source.Values.FileValues, "set-file", nil, "set values of the chart to the contents of files")
	flags.StringArrayVar(&f.hostKeys, "set-host", nil, "set this value of the chart to the preview's main host name")
	flags.StringArrayVar(&f.urlKeys, "set-url", nil, "set this value of the chart to the preview's main address")
	flags.StringVar(&f.source.ChartOptions.Version, "version", "", "the version of a chart from a repository or a registry")
	flags.StringVar(&f.source.ChartOptions.RepoURL, "repo", "", "the URL of the chart's repository")
	flags.BoolVar(&f.source.ChartOptions.PlainHTTP, "plain-http", false, "reach the chart's registry without TLS")
	flags.StringVar(&f.release, "release", "", "the name of the Helm release (default: the chart's)")

	flags.StringArrayVar(&f.expose, "expose", nil, "give a Service a host name, as NAME or NAME:PORT")
	flags.StringArrayVar(&f.seedFlags, "seed", nil, "start a claim as a copy of a prepared one, as CLAIM=NAMESPACE/NAME")
	flags.StringVar(&f.ttl, "ttl", "", "delete it this long after its latest update, such as 12h or 3d (default: the class's, or 3d)")
	flags.StringVar(&f.after, "after", "", "how long it may go unused before it sleeps, or never (default: the class's, or 15m)")
	flags.BoolVar(&f.deleteEmptyDirData, "delete-emptydir-data", false, "let workloads sleep although that empties their emptyDir volumes")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Minute, "how long it may take to start")
	f.class = classFlag(cmd)
}

// check completes the flags, and fails if they contradict each other.
func (f *upFlags) check(cmd *cobra.Command) error {
	source := &f.source
	if source.Chart != "" && len(source.Files) > 0 {
		// Later files win, and the order between two flags is lost.
		if len(source.Values.ValueFiles) > 0 {
			return errors.New("give all values files with -f, or all with --values")
		}
		source.Values.ValueFiles = source.Files
		source.Files = nil
	}
	isGiven := []bool{source.Chart != "", source.Kustomization != "", len(source.Files) > 0}
	if len(slices.DeleteFunc(isGiven, func(given bool) bool { return !given })) != 1 {
		return errors.New("give exactly one of --chart CHART, -k FOLDER and -f FILES")
	}
	for _, name := range chartFlags {
		if source.Chart == "" && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is for a chart; leave it out, or give --chart", name)
		}
	}
	if cmd.Flags().Changed("namespace") {
		return errors.New("a preview gets a namespace of its own; leave out --namespace")
	}
	if f.timeout <= 0 {
		return errors.New("--timeout must be a time such as 10m")
	}
	if f.ttl != "" {
		if _, err := lifetime.Parse(f.ttl); err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
	}
	if after := v1alpha1.Duration(f.after); after != "" && after != v1alpha1.Never && after.Or(0) < time.Second {
		return errors.New("--after must be a duration of at least 1s in the units s, m and h, such as 90s or 15m, or never")
	}
	return f.parseSeeds()
}

func (f *upFlags) parseSeeds() error {
	f.seeds = map[string]v1alpha1.NamespacedRef{}
	for _, flag := range f.seedFlags {
		claim, from, _ := strings.Cut(flag, "=")
		namespace, name, _ := strings.Cut(from, "/")
		_, isRepeated := f.seeds[claim]
		if claim == "" || isRepeated || len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("--seed %.100s: give each claim once, as CLAIM=NAMESPACE/NAME", flag)
		}
		f.seeds[claim] = v1alpha1.NamespacedRef{Namespace: namespace, Name: name}
	}
	return nil
}
