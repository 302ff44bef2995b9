package omni

import "k8s.io/apimachinery/pkg/util/version"

// Omni's own labels on a machine.
const (
	talosVersionLabel = "omni.sidero.dev/talos-version"
	installedLabel    = "omni.sidero.dev/installed"
)

// installsOtherVersions is the first version of Talos that, when run from an ISO or PXE, can install a later one.
var installsOtherVersions = version.MajorMinor(1, 13)

// canJoin reports whether Omni would admit machine to a cluster that has the given version of Talos.
func canJoin(machine *resource[machineSpec], talosVersion string) bool {
	if machine.Spec.Schematic.InAgentMode {
		return true
	}
	has, err := version.ParseMajorMinor(machine.Metadata.Labels[talosVersionLabel])
	if err != nil {
		return false
	}
	wanted, err := version.ParseMajorMinor(talosVersion)
	if err != nil {
		return false
	}
	// Omni never downgrades a machine.
	if has.GreaterThan(wanted) {
		return false
	}
	_, installed := machine.Metadata.Labels[installedLabel]
	return installed || has.EqualTo(wanted) || has.AtLeast(installsOtherVersions)
}
