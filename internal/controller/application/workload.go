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
	"dormouse.dev/dormouse/internal/reconcile/rollout"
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

	rollout rollout.Status
	// total is how many pods its controller counts. It is out of date unless rollout.Observed is set.
	total  int32
	paused bool
}

func deploymentWorkload(deployment *appsv1.Deployment) *workload {
	return &workload{
		object:   deployment,
		selector: deployment.Spec.Selector,
		template: deployment.Spec.Template,
		replicas: ptr.Deref(deployment.Spec.Replicas, 1),
		rollout:  rollout.Of(deployment),
		total:    deployment.Status.Replicas,
		paused:   deployment.Spec.Paused,
	}
}

func statefulSetWorkload(set *appsv1.StatefulSet) *workload {
	return &workload{
		object:        set,
		selector:      set.Spec.Selector,
		template:      set.Spec.Template,
		replicas:      ptr.Deref(set.Spec.Replicas, 1),
		statefulSet:   true,
		deletesClaims: pods.ScaleDownDeletesClaims(set),
		rollout:       rollout.Of(set),
		total:         set.Status.Replicas,
	}
}

// serviceSelector returns labels that select the workload's pods. It falls back on the template's labels, because a
// Service's selector cannot have matchExpressions.
func (w *workload) serviceSelector() map[string]string {
	if w.selector == nil || len(w.selector.MatchExpressions) > 0 {
		return w.template.Labels
	}
	return w.selector.MatchLabels
}

// rolloutProblem returns nil once every pod is up to date and available. podProblem is the diagnosis of the pods, or
// nil.
func (w *workload) rolloutProblem(podProblem *health.Problem) *health.Problem {
	switch {
	case w.object == nil || !w.rollout.Observed:
		return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
	case w.rollout.Complete:
		return nil
	case w.rollout.Refusal != "":
		return health.Stalled(v1alpha1.ReasonPodsRefused,
			"pods cannot be created: %s; change the spec, or ask an administrator about that quota or policy",
			w.rollout.Refusal)
	case w.rollout.Overdue:
		problem := *cmp.Or(podProblem, health.Waiting(v1alpha1.ReasonProgressDeadlineExceeded,
			"the rollout has passed its deadline; see why with: kubectl describe -n %s deployment/%s",
			w.object.GetNamespace(), w.object.GetName()))
		problem.Stalled = true
		return &problem
	case podProblem != nil:
		return podProblem
	case w.paused:
		return health.Stalled(v1alpha1.ReasonRolloutPaused, "the rollout is paused; unset paused to let it finish")
	}
	return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
}

func (w *workload) availability() string {
	return fmt.Sprintf("%s available", health.Count(w.replicas, "pod"))
}
