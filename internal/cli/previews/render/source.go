// Package render reads a pull request's own files, and adapts the objects that they give to one preview.
package render

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	helmchart "helm.sh/helm/v4/pkg/chart"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/cli/values"
	"helm.sh/helm/v4/pkg/downloader"
	"helm.sh/helm/v4/pkg/getter"
	"helm.sh/helm/v4/pkg/registry"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// Source says where a preview's objects come from. One of Chart, Kustomization and Files is set.
type Source struct {
	// Chart is as for helm install: a folder, an archive, a URL, an OCI reference or REPOSITORY/NAME.
	Chart        string
	ChartOptions action.ChartPathOptions
	Values       values.Options

	Kustomization string
	Files         []string
}

// Content is what a Source has given. Plain objects get an empty chart, so that Helm keeps their history too.
type Content struct {
	Chart  *chart.Chart
	Values map[string]any
	// Plain are the objects that come from no chart. They never pass through a template.
	Plain []*manifest.Document
}

// Load reads the source. It needs no cluster.
func (s Source) Load(stdin io.Reader, progress io.Writer) (*Content, error) {
	if s.Chart != "" {
		return s.loadChart(progress)
	}
	var documents []*manifest.Document
	var err error
	if s.Kustomization != "" {
		documents, err = kustomize(s.Kustomization)
	} else {
		documents, err = manifest.ReadAll(s.Files, stdin)
	}
	if err := errors.Join(err, checkPlain(documents)); err != nil {
		return nil, err
	}
	empty := &chart.Chart{Metadata: &chart.Metadata{APIVersion: chart.APIVersionV2, Name: "preview", Version: "0.0.0"}}
	return &Content{Chart: empty, Values: map[string]any{}, Plain: documents}, nil
}

func kustomize(folder string) ([]*manifest.Document, error) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), folder)
	if err != nil {
		return nil, fmt.Errorf("%s does not build: %w", folder, err)
	}
	text, err := resources.AsYaml()
	if err != nil {
		return nil, err
	}
	documents, err := manifest.Read(folder, bytes.NewReader(text))
	for _, document := range documents {
		// The lines are those of the output, which the user has not seen.
		document.Line = 0
	}
	return documents, err
}

func checkPlain(documents []*manifest.Document) error {
	var problems []error
	first := map[string]*manifest.Document{}
	for _, document := range documents {
		key := kube.Key(document.GroupVersionKind().GroupKind().String(), document.GetName())
		switch {
		case document.GetKind() == "Kustomization" && strings.HasPrefix(document.GetAPIVersion(), "kustomize.config"):
			return fmt.Errorf("%s is for Kustomize; give its folder with -k", document.File)
		case document.GetName() == "":
			problems = append(problems, fmt.Errorf("%s has no name; give it one", describe(document)))
		case first[key] != nil:
			problems = append(problems, fmt.Errorf("%s is also in %s; remove one", describe(document), first[key].File))
		}
		for _, misread := range document.Misread {
			problems = append(problems, fmt.Errorf("%s: %s", describe(document), misread))
		}
		first[key] = document
	}
	return errors.Join(problems...)
}

func (s Source) loadChart(progress io.Writer) (*Content, error) {
	settings := cli.New()
	options := []registry.ClientOption{registry.ClientOptEnableCache(true), registry.ClientOptCredentialsFile(settings.RegistryConfig)}
	if s.ChartOptions.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	registries, err := registry.NewClient(append(options, registry.ClientOptWriter(progress))...)
	if err != nil {
		return nil, err
	}
	locator := action.NewInstall(action.NewConfiguration())
	locator.ChartPathOptions = s.ChartOptions
	locator.SetRegistryClient(registries)
	path, err := locator.LocateChart(s.Chart, settings)
	if err != nil {
		return nil, fmt.Errorf("finding the chart %s: %w", s.Chart, err)
	}
	loaded, err := loader.Load(path)
	if err == nil && lacksDependencies(loaded) {
		// A checkout seldom has them. This is helm dependency build, which follows Chart.lock.
		manager := downloader.Manager{
			Out:              progress,
			ChartPath:        path,
			Getters:          getter.All(settings),
			RegistryClient:   registries,
			RepositoryConfig: settings.RepositoryConfig,
			RepositoryCache:  settings.RepositoryCache,
			ContentCache:     settings.ContentCache,
		}
		if err := manager.Build(); err != nil {
			return nil, fmt.Errorf("fetching the dependencies of the chart %s: %w", s.Chart, err)
		}
		loaded, err = loader.Load(path)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the chart %s: %w", s.Chart, err)
	}
	if loaded.Metadata.Type == "library" {
		return nil, fmt.Errorf("%s is a library chart, which has no objects; give a chart that uses it", s.Chart)
	}
	merged, err := s.Values.MergeValues(getter.All(settings))
	return &Content{Chart: loaded, Values: merged}, err
}

func lacksDependencies(loaded *chart.Chart) bool {
	var wanted []helmchart.Dependency
	for _, dependency := range loaded.Metadata.Dependencies {
		wanted = append(wanted, dependency)
	}
	return action.CheckDependencies(loaded, wanted) != nil
}
