// Package workloads reads and scales Deployments, StatefulSets and CronJobs, above all those that somebody else installed.
package workloads

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
)

// RevisionAnnotation is on each Deployment that has had a ReplicaSet.
const RevisionAnnotation = "deployment.kubernetes.io/revision"

// Workload is what a Deployment, a StatefulSet and a CronJob have in common.
type Workload struct {
	// Object is nil if the workload does not exist.
	Object   client.Object
	Kind     v1alpha1.WorkloadType
	Selector *metav1.LabelSelector
	Template corev1.PodTemplateSpec
	// Replicas is 0 for a CronJob that is suspended, and 1 for any other.
	Replicas int32

	// DeletesClaims is true if scaling it down deletes its pods' claims.
	DeletesClaims bool

	Rollout rollout.Status
	// Total is how many pods its controller counts. It is out of date unless Rollout.Observed is set.
	Total int32
	// Paused is true if it has gone as far as a pause lets it.
	Paused bool
}

// OfDeployment describes a Deployment.
func OfDeployment(deployment *appsv1.Deployment) *Workload {
	replicas := ptr.Deref(deployment.Spec.Replicas, 1)
	// A paused Deployment still scales, unless it has never had a ReplicaSet.
	isScaling := deployment.Annotations[RevisionAnnotation] != "" && deployment.Status.AvailableReplicas < replicas
	return &Workload{
		Object:   deployment,
		Kind:     v1alpha1.WorkloadDeployment,
		Selector: deployment.Spec.Selector,
		Template: deployment.Spec.Template,
		Replicas: replicas,
		Rollout:  rollout.Of(deployment),
		Total:    deployment.Status.Replicas,
		Paused:   deployment.Spec.Paused && !isScaling,
	}
}

// OfStatefulSet describes a StatefulSet.
func OfStatefulSet(set *appsv1.StatefulSet) *Workload {
	return &Workload{
		Object:        set,
		Kind:          v1alpha1.WorkloadStatefulSet,
		Selector:      set.Spec.Selector,
		Template:      set.Spec.Template,
		Replicas:      ptr.Deref(set.Spec.Replicas, 1),
		DeletesClaims: pods.ScaleDownDeletesClaims(set),
		Rollout:       rollout.Of(set),
		Total:         set.Status.Replicas,
	}
}

// OfCronJob describes a CronJob.
func OfCronJob(cronJob *batchv1.CronJob) *Workload {
	work := &Workload{
		Object:   cronJob,
		Kind:     v1alpha1.WorkloadCronJob,
		Template: cronJob.Spec.JobTemplate.Spec.Template,
		Rollout:  rollout.Status{Observed: true, Complete: true},
	}
	if !ptr.Deref(cronJob.Spec.Suspend, false) {
		work.Replicas = 1
	}
	return work
}

// Key returns "Kind/name".
func (w *Workload) Key() string { return kube.Key(string(w.Kind), w.Object.GetName()) }

// TemplateDigest identifies the pod template. A deploy changes it, and a change of scale does not.
func (w *Workload) TemplateDigest() string {
	// A template that came from the API server can always be encoded.
	encoded, _ := json.Marshal(w.Template)
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", sum[:8])
}

// ServiceSelector returns labels that select the workload's pods. It falls back on the template's labels, because a
// Service's selector cannot have matchExpressions.
func (w *Workload) ServiceSelector() map[string]string {
	if w.Selector == nil || len(w.Selector.MatchExpressions) > 0 {
		return w.Template.Labels
	}
	return w.Selector.MatchLabels
}

// RolloutProblem returns nil once every pod is up to date and available. podProblem is the diagnosis of the pods, or
// nil.
func (w *Workload) RolloutProblem(podProblem *health.Problem) *health.Problem {
	switch {
	case w.Object == nil || !w.Rollout.Observed:
		return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
	case w.Rollout.Complete:
		return nil
	case w.Rollout.Refusal != "":
		return health.Stalled(v1alpha1.ReasonPodsRefused,
			"pods cannot be created: %s; change the spec, or ask an administrator about that quota or policy",
			w.Rollout.Refusal)
	case w.Rollout.Overdue:
		problem := *cmp.Or(podProblem, health.Waiting(v1alpha1.ReasonProgressDeadlineExceeded,
			"the rollout has passed its deadline; see why with: kubectl describe -n %s deployment/%s",
			w.Object.GetNamespace(), w.Object.GetName()))
		problem.Stalled = true
		return &problem
	case podProblem != nil:
		return podProblem
	case w.Paused:
		return health.Stalled(v1alpha1.ReasonRolloutPaused, "the rollout is paused; unset paused to let it finish")
	}
	return health.Waiting(v1alpha1.ReasonRollingOut, "waiting for its pods")
}

// LossOnStop describes the data that the workload would lose if it were scaled to zero, and how to avoid that. It returns ""
// if there is none. scratchMayGo is true if the user has said that emptyDir data may go, and howToAllow says how they can.
func (w *Workload) LossOnStop(scratchMayGo bool, howToAllow string) string {
	if w.DeletesClaims {
		return fmt.Sprintf(
			"StatefulSet %s would lose its claims, as its persistentVolumeClaimRetentionPolicy.whenScaled is Delete; set that to Retain",
			w.Object.GetName())
	}
	scratchMayGo = scratchMayGo || w.Object != nil && w.Object.GetAnnotations()[v1alpha1.AnnotationDeleteEmptyDirData] == "true"
	if scratch := pods.ScratchVolumes(&w.Template.Spec); len(scratch) > 0 && !scratchMayGo {
		return fmt.Sprintf("its pods would lose their emptyDir or ephemeral volumes (%s); move that data to a claim or, if it may go, %s",
			health.Some(scratch), howToAllow)
	}
	return ""
}
