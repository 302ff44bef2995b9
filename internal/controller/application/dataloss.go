package application

import (
	"fmt"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// lossOnStop describes the data that an adopted workload would lose if it were scaled to zero, and how to avoid that.
// It returns "" if there is none.
func (w *workload) lossOnStop(spec *v1alpha1.ApplicationSpec) string {
	if w.deletesClaims {
		return fmt.Sprintf(
			"StatefulSet %s would lose its claims, as its persistentVolumeClaimRetentionPolicy.whenScaled is Delete; set that to Retain",
			w.object.GetName())
	}
	if scratch := pods.ScratchVolumes(&w.template.Spec); len(scratch) > 0 && !spec.DeleteEmptyDirData {
		return fmt.Sprintf(
			"its pods would lose their emptyDir or ephemeral volumes (%s); "+
				"move that data to a claim or, if it may go, set spec.deleteEmptyDirData: true",
			health.Some(scratch))
	}
	return ""
}
