package pods

import (
	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Slim drops the fields that this package and the gateway never read. It saves memory in caches that have every pod of
// the cluster.
func Slim(pod *corev1.Pod) {
	owner := pod.Annotations[v1alpha1.AnnotationOwner]
	pod.Annotations, pod.Finalizers = nil, nil
	if owner != "" {
		pod.Annotations = map[string]string{v1alpha1.AnnotationOwner: owner}
	}
	slimSpec(&pod.Spec)
	status := &pod.Status
	*status = corev1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, PodIP: status.PodIP, PodIPs: status.PodIPs, Conditions: status.Conditions,
		InitContainerStatuses: status.InitContainerStatuses, ContainerStatuses: status.ContainerStatuses,
	}
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i, s := range statuses {
			statuses[i] = corev1.ContainerStatus{Name: s.Name, Ready: s.Ready, State: s.State, LastTerminationState: s.LastTerminationState}
		}
	}
}

func slimSpec(spec *corev1.PodSpec) {
	*spec = corev1.PodSpec{
		NodeName: spec.NodeName, HostNetwork: spec.HostNetwork, ReadinessGates: spec.ReadinessGates,
		InitContainers: spec.InitContainers, Containers: spec.Containers,
		Resources: spec.Resources, Overhead: spec.Overhead, RuntimeClassName: spec.RuntimeClassName,
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, Image: c.Image, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy,
				ReadinessProbe: c.ReadinessProbe, StartupProbe: c.StartupProbe, LivenessProbe: c.LivenessProbe, Lifecycle: c.Lifecycle,
			}
		}
	}
}
