package doze

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const mebibyte = 1 << 20

// shrinkable lists the resources that can be resized in place.
var shrinkable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// record is the value of pods.AnnotationAwakeRequests. It is written before a request shrinks and removed after all have grown
// back, so the pod itself always has what is needed to undo a doze.
type record struct {
	Requests requests `json:"requests"`
	// Annotations lists the others that were added together with the record.
	Annotations []string `json:"annotations,omitempty"`
}

// IsShrunk reports whether pod's requests have been shrunk, or have yet to grow back.
func IsShrunk(pod *corev1.Pod) bool { return pod.Annotations[pods.AnnotationAwakeRequests] != "" }

// recordOf returns the zero record for a pod that has none.
func recordOf(pod *corev1.Pod) (found record, err error) {
	if !IsShrunk(pod) {
		return found, nil
	}
	if err := json.Unmarshal([]byte(pod.Annotations[pods.AnnotationAwakeRequests]), &found); err != nil {
		return record{}, fmt.Errorf("its annotation %s cannot be read, so delete the pod to have it replaced: %w",
			pods.AnnotationAwakeRequests, err)
	}
	return found, nil
}

// requests has the CPU and memory requests of a pod's long-running containers, by name.
type requests map[string]corev1.ResourceList

// amountOf returns millicores or bytes.
func amountOf(list corev1.ResourceList, name corev1.ResourceName) int64 {
	quantity := list[name]
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

func quantityOf(name corev1.ResourceName, amount int64) resource.Quantity {
	if name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	}
	return *resource.NewQuantity(amount, resource.BinarySI)
}

func (r requests) total(name corev1.ResourceName) (sum int64) {
	for _, list := range r {
		sum += amountOf(list, name)
	}
	return sum
}

// currentRequests returns those in pod's spec.
func currentRequests(pod *corev1.Pod) requests { return record{}.awakeRequests(pod) }

// awakeRequests returns what pod requests while it is awake. Somebody may have resized it since the record was written. A
// larger request then stands, and so does a smaller limit.
func (r record) awakeRequests(pod *corev1.Pod) requests {
	awake := requests{}
	for _, container := range pods.LongRunning(&pod.Spec) {
		awake[container.Name] = corev1.ResourceList{}
		for _, name := range shrinkable {
			request, isSet := container.Resources.Requests[name]
			if !isSet {
				continue
			}
			if recorded := r.Requests[container.Name][name]; recorded.Cmp(request) > 0 {
				request = recorded
			}
			if limit, isLimited := container.Resources.Limits[name]; isLimited && limit.Cmp(request) < 0 {
				request = limit
			}
			awake[container.Name][name] = request
		}
	}
	return awake
}

// withRequests returns a copy of pod that has wanted in its spec.
func withRequests(pod *corev1.Pod, wanted requests) *corev1.Pod {
	changed := pod.DeepCopy()
	for _, containers := range [][]corev1.Container{changed.Spec.InitContainers, changed.Spec.Containers} {
		for _, container := range containers {
			for name, quantity := range wanted[container.Name] {
				container.Resources.Requests[name] = quantity
			}
		}
	}
	return changed
}

// freedBy returns the room that the scheduler has really gained from pod. It gains none until the kubelet has made the change.
func freedBy(pod *corev1.Pod) corev1.ResourceList {
	found, err := recordOf(pod)
	if err != nil || !IsShrunk(pod) {
		return nil
	}
	awake := resourcehelper.PodRequests(withRequests(pod, found.awakeRequests(pod)), resourcehelper.PodResourcesOptions{})
	counted := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	freed := corev1.ResourceList{}
	for _, name := range shrinkable {
		if amount := amountOf(awake, name) - amountOf(counted, name); amount > 0 {
			freed[name] = quantityOf(name, amount)
		}
	}
	return freed
}

// grantedRequests returns those that the kubelet has put into effect. For a container of which it says nothing, it returns the spec's.
func grantedRequests(pod *corev1.Pod) requests {
	granted := currentRequests(pod)
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			if _, runs := granted[status.Name]; runs && status.Resources != nil {
				granted[status.Name] = status.Resources.Requests
			}
		}
	}
	return granted
}
