package validate

import (
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// checkFlow runs the standard module's checks on flow. Nodes of other modules can only be checked in a cluster.
func checkFlow(flow *v1alpha1.Flow) (problems []*health.Problem) {
	for _, problem := range standard.Catalog().Check(flow) {
		problems = append(problems, health.Stalled(v1alpha1.ReasonFlowInvalid, "%s", problem))
	}
	return problems
}
