package pods

import (
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Requests returns the CPU and memory that the scheduler sets aside for so many pods. That includes init containers,
// pod-level resources and the runtime's overhead. It returns nil if the pods request neither.
func Requests(spec *corev1.PodSpec, replicas int32) corev1.ResourceList {
	return Defaults(nil).Requests(spec, replicas)
}

// Defaults are what a namespace's LimitRanges give to a container that has neither a request nor a limit.
type Defaults corev1.ResourceList

// DefaultsOf returns the defaults that limitRanges set. As in admission, the first that names a resource wins.
func DefaultsOf(limitRanges []corev1.LimitRange) Defaults {
	var found corev1.ResourceList
	for _, limitRange := range limitRanges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				found = merge(item.DefaultRequest, found)
			}
		}
	}
	return Defaults(found)
}

// Requests is like the function of that name, for a template whose pods get these defaults.
func (d Defaults) Requests(spec *corev1.PodSpec, replicas int32) corev1.ResourceList {
	pod := &corev1.Pod{Spec: d.applyTo(spec)}
	all := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	var total corev1.ResourceList
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request, ok := all[name]
		if !ok {
			continue
		}
		if total == nil {
			total = corev1.ResourceList{}
		}
		request = request.DeepCopy()
		request.Mul(int64(replicas))
		total[name] = request
	}
	return total
}

// AddRequests adds more to total.
func AddRequests(total, more corev1.ResourceList) {
	for name, quantity := range more {
		sum := total[name].DeepCopy()
		sum.Add(quantity)
		total[name] = sum
	}
}

// applyTo returns the resources of spec, with a limit, or else a default, standing in for a missing request.
// The API server does this for a pod, but not for a template.
func (d Defaults) applyTo(spec *corev1.PodSpec) corev1.PodSpec {
	defaulted := corev1.PodSpec{
		InitContainers: d.applyToContainers(spec.InitContainers),
		Containers:     d.applyToContainers(spec.Containers),
		Overhead:       spec.Overhead,
	}
	if spec.Resources != nil {
		// A pod-level limit stands in only for a resource that no container requests.
		ofContainers := resourcehelper.AggregateContainerRequests(&corev1.Pod{Spec: defaulted}, resourcehelper.PodResourcesOptions{})
		defaulted.Resources = &corev1.ResourceRequirements{Requests: merge(spec.Resources.Limits, ofContainers, spec.Resources.Requests)}
	}
	return defaulted
}

func (d Defaults) applyToContainers(containers []corev1.Container) []corev1.Container {
	defaulted := make([]corev1.Container, len(containers))
	for i, container := range containers {
		defaulted[i].RestartPolicy = container.RestartPolicy
		defaulted[i].Resources.Requests = merge(corev1.ResourceList(d), container.Resources.Limits, container.Resources.Requests)
	}
	return defaulted
}

// merge returns the union of lists, in which a later list wins.
func merge(lists ...corev1.ResourceList) corev1.ResourceList {
	merged := corev1.ResourceList{}
	for _, list := range lists {
		for name, quantity := range list {
			merged[name] = quantity.DeepCopy()
		}
	}
	return merged
}
