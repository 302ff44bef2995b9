// Package examples holds manifests to start from. A test runs each of them.
package examples

import _ "embed"

// What dormouse demo shows.
var (
	//go:embed hello.yaml
	Hello string
	//go:embed machine.yaml
	Machine string
	//go:embed devenv.yaml
	Devenv string
	//go:embed doze/catalog.yaml
	Catalog string
	//go:embed doze/Catalog.java
	CatalogSource string
	//go:embed preview/template.yaml
	PreviewTemplate string
	//go:embed preview/flow.yaml
	PreviewFlow string
)
