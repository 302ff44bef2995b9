// Package version says which build this is.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker in a release build.
var release string

// String returns the version, in a form that is also a valid image tag.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return strings.ReplaceAll(info.Main.Version, "+", "-")
	}
	return "dev"
}
