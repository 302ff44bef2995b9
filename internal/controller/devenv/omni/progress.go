package omni

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// nextVersion returns the version that the spec asks for, unless that would start a minor upgrade before the previous
// one has finished.
func nextVersion(asked string, status *v1alpha1.DevenvStatus) string {
	if status.K8sVersion != "" &&
		status.ServedVersion != "" &&
		minor(status.ServedVersion) < minor(status.K8sVersion) &&
		minor(asked) != minor(status.K8sVersion) {
		return status.K8sVersion
	}
	return asked
}

func minor(text string) uint {
	parsed, err := version.Parse(text)
	if err != nil {
		return 0
	}
	return parsed.Minor()
}

// reportHealth reports whether Omni finds the cluster healthy, and whether an upgrade is in progress. It takes the
// served version from the control plane's kubelets, because Omni upgrades those after the rest of the control plane.
func (c *cluster) reportHealth(omni clusterStatusSpec) {
	status := &c.Status
	if !omni.Ready || omni.Machines.Healthy < omni.Machines.Total {
		c.Report.Add(health.Waiting(v1alpha1.ReasonBooting,
			"Omni does not find it ready, and %d of its %d machines healthy; see: omnictl cluster status %s",
			omni.Machines.Healthy, omni.Machines.Total, c.ClusterName()))
	}
	if !slices.ContainsFunc(status.ControlPlane, func(node v1alpha1.DevenvNode) bool { return node.Version != status.K8sVersion }) {
		status.ServedVersion = status.K8sVersion
	}
	if status.ServedVersion != c.Spec.K8sVersion {
		c.Report.Add(health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its control plane to run %s",
			nextVersion(c.Spec.K8sVersion, status)))
	}
}

// reportLateControlPlane reports control plane nodes that have not joined in time. The reconciler normally does that,
// but it cannot while the API server is down.
func (c *cluster) reportLateControlPlane() {
	for i := range c.Status.ControlPlane {
		if node := &c.Status.ControlPlane[i]; c.JoinTimedOut(node) {
			c.Report.Add(health.Stalled(v1alpha1.ReasonNodeNotJoined,
				"the node %s has not started within joinTimeout; see: omnictl cluster status %s",
				node.Name, c.ClusterName()))
		}
	}
}
