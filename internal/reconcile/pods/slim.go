package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// AnnotationAwakeRequests is on a pod whose requests have been shrunk, and says what they were. The prefix is the version of
	// its format.
	AnnotationAwakeRequests = "v1.dozing.dormouse.dev/awake"
	// AnnotationHelmRelease names the release that an object belongs to.
	AnnotationHelmRelease = "meta.helm.sh/release-name"
	// AnnotationVPA is on each pod whose requests a VerticalPodAutoscaler manages.
	AnnotationVPA = "vpaObservedContainers"
	// AnnotationSafeToEvict tells the Cluster Autoscaler whether it may evict a pod in order to remove its node.
	AnnotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	// AnnotationDoNotDisrupt tells Karpenter that it may not.
	AnnotationDoNotDisrupt = "karpenter.sh/do-not-disrupt"
)

var keptAnnotations = []string{
	v1alpha1.AnnotationOwner,
	v1alpha1.AnnotationExclude,
	AnnotationHelmRelease,
	AnnotationAwakeRequests,
	AnnotationVPA,
	AnnotationSafeToEvict,
	AnnotationDoNotDisrupt,
}

// Slim drops the fields that the controller and the gateway never read. It saves memory in caches that have every pod of
// the cluster.
func Slim(pod *corev1.Pod) {
	pod.Annotations = slimAnnotations(pod.Annotations)
	pod.Finalizers = nil
	slimSpec(&pod.Spec)
	status := &pod.Status
	*status = corev1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, PodIP: status.PodIP, PodIPs: status.PodIPs, Conditions: status.Conditions,
		InitContainerStatuses: status.InitContainerStatuses, ContainerStatuses: status.ContainerStatuses, QOSClass: status.QOSClass,
	}
	isShrunk := pod.Annotations[AnnotationAwakeRequests] != ""
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i, s := range statuses {
			statuses[i] = corev1.ContainerStatus{Name: s.Name, Ready: s.Ready, State: s.State, LastTerminationState: s.LastTerminationState}
			if isShrunk {
				statuses[i].Resources = s.Resources
				statuses[i].AllocatedResources = s.AllocatedResources
			}
		}
	}
}

// slimAnnotations returns a new map, because a map does not shrink when its keys are deleted.
func slimAnnotations(all map[string]string) (kept map[string]string) {
	for _, key := range keptAnnotations {
		value, isSet := all[key]
		if !isSet {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}

// RequestVariables returns the variables that tell a container of its own requests.
func RequestVariables(container *corev1.Container) []corev1.EnvVar {
	var found []corev1.EnvVar
	for _, variable := range container.Env {
		from := variable.ValueFrom
		if from != nil && from.ResourceFieldRef != nil && strings.HasPrefix(from.ResourceFieldRef.Resource, "requests.") {
			found = append(found, variable)
		}
	}
	return found
}

func slimSpec(spec *corev1.PodSpec) {
	*spec = corev1.PodSpec{
		NodeName: spec.NodeName, HostNetwork: spec.HostNetwork, ReadinessGates: spec.ReadinessGates,
		InitContainers: spec.InitContainers, Containers: spec.Containers,
		Resources: spec.Resources, Overhead: spec.Overhead, RuntimeClassName: spec.RuntimeClassName, RestartPolicy: spec.RestartPolicy,
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, Image: c.Image, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy,
				ReadinessProbe: c.ReadinessProbe, StartupProbe: c.StartupProbe, LivenessProbe: c.LivenessProbe, Lifecycle: c.Lifecycle,
				ResizePolicy: c.ResizePolicy, Env: RequestVariables(&c),
			}
		}
	}
}
