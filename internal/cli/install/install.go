// Package install puts Dormouse into a cluster and takes it out again, as an ordinary Helm release.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/deploy"
	"dormouse.dev/dormouse/internal/client/helm"
	"dormouse.dev/dormouse/internal/version"
)

const (
	// ReleaseName is the name of the Helm release.
	ReleaseName = "dormouse"
	// DefaultNamespace is where Dormouse runs unless told otherwise.
	DefaultNamespace = "dormouse-system"
)

// ErrNotInstalled is returned by Uninstall when there is no release.
var ErrNotInstalled = errors.New("it is not installed")

// Release is Dormouse in one namespace of one cluster.
type Release struct {
	Cluster genericclioptions.RESTClientGetter
	// API is a client of the same cluster.
	API       client.Client
	Namespace string
	Timeout   time.Duration
}

func (r Release) helm() (*action.Configuration, error) {
	config, err := helm.Open(r.Cluster, r.Namespace)
	if err != nil {
		return nil, err
	}
	return config, config.KubeClient.IsReachable()
}

// Exists reports whether the release is there.
func (r Release) Exists() (bool, error) {
	config, err := r.helm()
	if err != nil {
		return false, err
	}
	history, err := config.Releases.History(ReleaseName)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return false, nil
	}
	return len(history) > 0, err
}

// Apply installs the chart, or upgrades to it with the earlier values kept. It does not wait for pods.
func (r Release) Apply(ctx context.Context, values Values) error {
	content, err := loadChart()
	if err != nil {
		return fmt.Errorf("loading the chart: %w", err)
	}
	config, err := r.helm()
	if err != nil {
		return err
	}
	exists, err := r.recoverRelease(ctx, config)
	if err != nil {
		return fmt.Errorf("taking up an earlier attempt: %w", err)
	}
	if exists {
		upgrade := action.NewUpgrade(config)
		upgrade.Namespace = r.Namespace
		upgrade.Timeout = r.Timeout
		upgrade.WaitStrategy = kube.HookOnlyStrategy
		upgrade.ResetThenReuseValues = true
		upgrade.ForceConflicts = true
		upgrade.DisableOpenAPIValidation = true
		upgrade.MaxHistory = helm.MaxHistory
		_, err = upgrade.RunWithContext(ctx, ReleaseName, content, values)
		return err
	}
	return r.install(ctx, config, ReleaseName, content, values)
}

func (r Release) install(ctx context.Context, config *action.Configuration, name string, content *chart.Chart, values Values) error {
	install := action.NewInstall(config)
	install.Namespace = r.Namespace
	install.Timeout = r.Timeout
	install.WaitStrategy = kube.HookOnlyStrategy
	install.ReleaseName = name
	install.CreateNamespace = true
	install.DisableOpenAPIValidation = true
	_, err := install.RunWithContext(ctx, content, values)
	return err
}

// InstallOther installs a chart that is not Dormouse's in r's namespace, as helm install would. It does nothing if a release of
// that name exists.
func (r Release) InstallOther(ctx context.Context, name string, files fs.FS) error {
	content, err := readChart(files)
	if err != nil {
		return err
	}
	config, err := r.helm()
	if err != nil {
		return err
	}
	if _, err := config.Releases.Last(name); err == nil {
		return nil
	}
	return r.install(ctx, config, name, content, nil)
}

// Uninstall removes the release. Unless force is set, the chart's pre-delete hook first wakes everything that is
// asleep.
func (r Release) Uninstall(ctx context.Context, force bool) error {
	if exists, err := r.Exists(); err != nil {
		return err
	} else if !exists {
		return ErrNotInstalled
	}
	config, err := r.helm()
	if err != nil {
		return err
	}
	skipHooks := force || r.shouldSkipHooks(ctx)
	uninstall := action.NewUninstall(config)
	uninstall.Timeout = r.Timeout
	uninstall.WaitStrategy = kube.HookOnlyStrategy
	uninstall.DisableHooks = skipHooks
	uninstall.DeletionPropagation = "background"
	if _, err := uninstall.Run(ReleaseName); err != nil {
		return err
	}
	return r.removeHooks(ctx)
}

func loadChart() (*chart.Chart, error) {
	files, err := fs.Sub(deploy.Files, deploy.ChartDir)
	if err != nil {
		return nil, err
	}
	content, err := readChart(files)
	if err != nil {
		return nil, err
	}
	content.Metadata.AppVersion = version.String()
	return content, nil
}

func readChart(files fs.FS) (*chart.Chart, error) {
	var loaded []*archive.BufferedFile
	if err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, path)
		loaded = append(loaded, &archive.BufferedFile{Name: path, Data: data})
		return err
	}); err != nil {
		return nil, err
	}
	return loader.LoadFiles(loaded)
}
