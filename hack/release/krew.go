//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
)

const krewPlugin = `apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: dormouse
spec:
  version: %s
  shortDescription: Run test environments that sleep when unused
  description: |
    Installs and drives Dormouse, which runs applications, Android devices,
    virtual machines and clusters that wake on the first connection.
  platforms:
`

const krewPlatform = `    - selector:
        matchLabels: {os: %s, arch: %s}
      uri: %q
      sha256: %q
      bin: %s
`

// writeKrew writes the manifest for kubectl's plugin manager, which wants it named after the plugin.
func (r *release) writeKrew() error {
	manifest := fmt.Appendf(nil, krewPlugin, r.version)
	for _, target := range r.platforms {
		archive := r.archiveName(target)
		sum, err := r.checksum(archive)
		if err != nil {
			return err
		}
		manifest = fmt.Appendf(
			manifest,
			krewPlatform,
			target.os,
			target.arch,
			strings.TrimSuffix(r.downloads, "/")+"/"+archive,
			sum,
			target.program(),
		)
	}
	return os.WriteFile(r.path("dormouse.yaml"), manifest, 0o644)
}
