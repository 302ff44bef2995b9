// Package examples holds manifests to start from. A test runs each of them.
package examples

import _ "embed"

// Hello is the Application that dormouse demo shows.
//
//go:embed hello.yaml
var Hello []byte
