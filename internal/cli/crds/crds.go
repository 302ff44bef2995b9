// Package crds reads the CustomResourceDefinitions that are embedded in the binary.
package crds

import (
	"fmt"
	"io/fs"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/deploy"
)

// All returns the embedded CRDs, sorted by name.
func All() ([]apiextensionsv1.CustomResourceDefinition, error) {
	paths, err := fs.Glob(deploy.Files, deploy.CRDDir+"/*.yaml")
	if err != nil {
		return nil, err
	}
	all := make([]apiextensionsv1.CustomResourceDefinition, len(paths))
	for i, path := range paths {
		data, err := deploy.Files.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(data, &all[i])
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
	}
	return all, nil
}
