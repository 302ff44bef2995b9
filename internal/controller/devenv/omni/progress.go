package omni

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// nextVersion is the spec's, unless that would begin a minor upgrade before the last has ended.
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

// reportHealth takes the version from the control plane's kubelets, which Omni upgrades after the rest of it.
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

// reportLateControlPlane is for a cluster whose API server does not answer, so that nothing else will.
func (c *cluster) reportLateControlPlane() {
	for i := range c.Status.ControlPlane {
		if node := &c.Status.ControlPlane[i]; c.Late(node) {
			c.Report.Add(health.Stalled(v1alpha1.ReasonNodeNotJoined,
				"the node %s has not started within joinTimeout; see: omnictl cluster status %s",
				node.Name, c.ClusterName()))
		}
	}
}
