// Package charts holds a Helm chart that knows nothing of Dormouse, to try it on. Dormouse's own is in deploy.
package charts

import "embed"

// Shop holds the chart in the folder shop.
//
//go:embed all:shop
var Shop embed.FS
