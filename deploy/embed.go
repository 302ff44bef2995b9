// Package deploy carries the Helm chart inside the binary.
package deploy

import "embed"

//go:generate go tool -modfile=../tools/controller-gen.mod controller-gen object crd:generateEmbeddedObjectMeta=true paths=../api/v1alpha1 output:crd:dir=chart/files/crds
//go:generate go run ../hack/crdtrim ../api/v1alpha1 chart/files/crds

// Files holds the chart under ChartDir.
//
//go:embed all:chart
var Files embed.FS

const (
	// ChartDir is the chart's folder in Files.
	ChartDir = "chart"
	// CRDDir is the folder in Files that holds one CustomResourceDefinition per file.
	CRDDir = "chart/files/crds"
)
