// Package pods reads pods: whose they are, what they request, and what is wrong with them.
package pods

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const workloadIndex = "workload"

// WorkloadKey returns "Kind/name" for the pod's controller. For a pod of a Deployment, it names the Deployment instead
// of the ReplicaSet.
func WorkloadKey(pod metav1.Object) string {
	key := kube.ControllerKey(pod)
	if replicaSet, ok := strings.CutPrefix(key, "ReplicaSet/"); ok {
		if deployment, ok := strings.CutSuffix(replicaSet, "-"+pod.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
			return kube.Key("Deployment", deployment)
		}
	}
	return key
}

// Index prepares a cache for Of.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &corev1.Pod{}, workloadIndex, func(pod client.Object) []string { return []string{WorkloadKey(pod)} })
}

// Of returns the unfinished pods of a workload. They belong to the cache, and must not be changed.
func Of(ctx context.Context, cache client.Reader, namespace, workloadKey string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := cache.List(
		ctx,
		&list,
		client.UnsafeDisableDeepCopy,
		client.InNamespace(namespace),
		client.MatchingFields{workloadIndex: workloadKey},
	)
	unfinished := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return Finished(&pod) })
	return unfinished, health.Unobserved("the pods of "+workloadKey, err)
}

// Finished reports whether pod has succeeded or failed. Its IP address may then have been given to another pod.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Ready reports whether pod should get new connections.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && Serving(pod)
}

// Serving is like Ready, but is also true of a terminating pod that still passes its probes.
func Serving(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// ReadySince returns when pod last became ready or unready, or the zero time.
func ReadySince(pod *corev1.Pod) time.Time {
	return Condition(pod, corev1.PodReady).LastTransitionTime.Time
}

// Condition returns one of pod's conditions, or the zero value.
func Condition(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// LongRunning returns the containers that run for the pod's whole life: its own, and its sidecars.
func LongRunning(spec *corev1.PodSpec) []corev1.Container {
	return slices.Concat(spec.Containers, slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	}))
}

// ResolvePort returns the number and the name that a pod gives port. The number is zero for an unknown name.
func ResolvePort(spec *corev1.PodSpec, port intstr.IntOrString) (number int32, name string) {
	for _, container := range LongRunning(spec) {
		for _, declared := range container.Ports {
			if port.Type == intstr.String && declared.Name == port.StrVal ||
				port.Type == intstr.Int && declared.ContainerPort == port.IntVal {
				return declared.ContainerPort, declared.Name
			}
		}
	}
	return port.IntVal, ""
}

// BelongsTo reports whether a pod's WorkloadKey is one of keys, or names a Job that one of them, a CronJob, has created.
func BelongsTo(workloadKey string, keys []string) bool {
	job, isJob := strings.CutPrefix(workloadKey, "Job/")
	// A CronJob names each Job after itself, with a dash and the time in digits.
	cronJob, isScheduled := strings.CutSuffix(strings.TrimRight(job, "0123456789"), "-")
	return slices.Contains(keys, workloadKey) || isJob && isScheduled && slices.Contains(keys, kube.Key("CronJob", cronJob))
}
