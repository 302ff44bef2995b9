package application

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// workload is what a Deployment and a StatefulSet have in common.
type workload struct {
	// object is nil if the workload does not exist.
	object   client.Object
	selector *metav1.LabelSelector
	template corev1.PodTemplateSpec
	replicas int32

	statefulSet bool
	// deletesClaims is true if scaling it down deletes its pods' claims.
	deletesClaims bool

	// current is false until the workload's controller has seen its latest spec. The counts are stale until then.
	current                   bool
	total, updated, available int32
	paused                    bool
	// refusal says why pods cannot be created, and overdue that the rollout has passed its deadline.
	refusal string
	overdue bool
}

func deploymentWorkload(deployment *appsv1.Deployment) *workload {
	spec, status := &deployment.Spec, &deployment.Status
	work := &workload{
		object: deployment, selector: spec.Selector, template: spec.Template, replicas: ptr.Deref(spec.Replicas, 1), paused: spec.Paused,
		current: status.ObservedGeneration >= deployment.Generation,
		total:   status.Replicas, updated: status.UpdatedReplicas, available: status.AvailableReplicas,
	}
	for _, condition := range status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			work.refusal = condition.Message
		}
		work.overdue = work.overdue || condition.Type == appsv1.DeploymentProgressing && condition.Reason == v1alpha1.ReasonProgressDeadlineExceeded
	}
	return work
}

func statefulSetWorkload(set *appsv1.StatefulSet) *workload {
	spec, status := &set.Spec, &set.Status
	work := &workload{
		object: set, selector: spec.Selector, template: spec.Template, replicas: ptr.Deref(spec.Replicas, 1),
		statefulSet: true, deletesClaims: pods.ScaleDownDeletesClaims(set),
		current: status.ObservedGeneration >= set.Generation,
		total:   status.Replicas, updated: status.UpdatedReplicas, available: status.AvailableReplicas,
	}
	// With these strategies, old pods stay on purpose.
	if rolling := spec.UpdateStrategy.RollingUpdate; spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType || rolling != nil && ptr.Deref(rolling.Partition, 0) > 0 {
		work.updated = work.total
	}
	return work
}

// serviceSelector returns labels that select the workload's pods. A Service cannot take expressions.
func (w *workload) serviceSelector() map[string]string {
	if w.selector == nil || len(w.selector.MatchExpressions) > 0 {
		return w.template.Labels
	}
	return w.selector.MatchLabels
}

// rollout returns nil once every pod is of the latest spec and available. trouble is what the pods themselves show.
func (w *workload) rollout(trouble *health.Problem) *health.Problem {
	switch {
	case w.object == nil || !w.current:
		return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
	case w.total == w.replicas && w.updated == w.replicas && w.available >= w.replicas:
		return nil
	case w.refusal != "":
		return health.Stalled(v1alpha1.ReasonPodsRefused, "pods cannot be created: %s; change the spec, or ask an administrator about that quota or policy", w.refusal)
	case w.overdue:
		problem := *cmp.Or(trouble, health.Waiting(v1alpha1.ReasonProgressDeadlineExceeded,
			"the rollout has passed its deadline; see why with: kubectl describe -n %s deployment/%s", w.object.GetNamespace(), w.object.GetName()))
		problem.Stalled = true
		return &problem
	case trouble != nil:
		return trouble
	case w.paused:
		return health.Stalled(v1alpha1.ReasonRolloutPaused, "the rollout is paused; unset paused to let it finish")
	}
	return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
}

func (w *workload) availability() string {
	return fmt.Sprintf("%s available", health.Count(w.replicas, "pod"))
}
