//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"

	"dormouse.dev/dormouse/internal/cli/install"
)

// writeChart writes the packaged chart and install.yaml, which is the chart rendered with its default values and
// without its hooks.
func (r *release) writeChart(ctx context.Context) error {
	chart, err := loader.LoadDir("deploy/chart")
	if err != nil {
		return err
	}
	chart.Metadata.Version = strings.TrimPrefix(r.version, "v")
	chart.Metadata.AppVersion = r.version
	for _, file := range chart.Raw {
		if file.Name == chartutil.ValuesfileName {
			// Edit the values as text, which keeps their comments.
			file.Data = bytes.Replace(file.Data, []byte("\nimage: \"\"\n"), fmt.Appendf(nil, "\nimage: %q\n", r.image()), 1)
		}
	}
	path, err := chartutil.Save(chart, r.dir)
	if err != nil {
		return err
	}
	chart, err = loader.Load(path)
	if err != nil {
		return err
	}
	render := action.NewInstall(action.NewConfiguration())
	render.ReleaseName = install.ReleaseName
	render.Namespace = install.DefaultNamespace
	render.DryRunStrategy = action.DryRunClient
	render.KubeVersion, err = common.ParseKubeVersion(strings.TrimPrefix(chart.Metadata.KubeVersion, ">="))
	if err != nil {
		return err
	}
	rendered, err := render.RunWithContext(ctx, chart, nil)
	if err != nil {
		return fmt.Errorf("rendering the chart: %w", err)
	}
	return os.WriteFile(r.path("install.yaml"),
		fmt.Appendf(nil, "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: %s\n%s",
			install.DefaultNamespace, rendered.(*releasev1.Release).Manifest),
		0o644)
}
