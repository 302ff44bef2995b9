package doze

import (
	"context"
	"math"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// rules are the objects of a namespace that have a say in its pods' requests.
type rules struct {
	autoscalers autoscalingv2.HorizontalPodAutoscalerList
	quotas      corev1.ResourceQuotaList
	limitRanges corev1.LimitRangeList
}

func readRules(ctx context.Context, cache client.Reader, namespace string) (*rules, error) {
	found := &rules{}
	for _, list := range []client.ObjectList{&found.autoscalers, &found.quotas, &found.limitRanges} {
		if err := cache.List(ctx, list, client.UnsafeDisableDeepCopy, client.InNamespace(namespace)); err != nil {
			return nil, health.Unobserved("namespace "+namespace, err)
		}
	}
	return found, nil
}

// whyKept returns why pod's request for a resource must stay as it is, or "".
func (r *rules) whyKept(pod *corev1.Pod, name corev1.ResourceName) string {
	if why := whyPodKeeps(pod, name); why != "" {
		return why
	}
	for i := range r.autoscalers.Items {
		if autoscaler := &r.autoscalers.Items[i]; mayScale(autoscaler, pod) && measuresUtilization(autoscaler, name) {
			return "HorizontalPodAutoscaler/" + autoscaler.Name + " would take a smaller request for more load; " +
				"give it a target of type AverageValue"
		}
	}
	for _, quota := range r.quotas.Items {
		_, isCounted := quota.Spec.Hard[corev1.DefaultResourceRequestsPrefix+name]
		_, isCountedByShortName := quota.Spec.Hard[name]
		if isCounted || isCountedByShortName {
			return "ResourceQuota/" + quota.Name + " could then keep it from growing back"
		}
	}
	for _, limitRange := range r.limitRanges.Items {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypePod && amountOf(item.Min, name)+amountOf(item.MaxLimitRequestRatio, name) > 0 {
				return "LimitRange/" + limitRange.Name + " bounds it for the whole pod"
			}
		}
	}
	return ""
}

func whyPodKeeps(pod *corev1.Pod, name corev1.ResourceName) string {
	_, hasVPA := pod.Annotations[pods.AnnotationVPA]
	switch {
	case pod.Status.QOSClass == corev1.PodQOSGuaranteed:
		return "the pod is Guaranteed, and its limits would have to shrink too; set a limit above its request"
	case pod.Spec.Resources != nil:
		return "the pod has resources of its own, in spec.resources"
	case hasVPA:
		return "a VerticalPodAutoscaler manages it"
	}
	restarts := corev1.ContainerResizePolicy{ResourceName: name, RestartPolicy: corev1.RestartContainer}
	tellsRequest := func(variable corev1.EnvVar) bool {
		return variable.ValueFrom.ResourceFieldRef.Resource == corev1.DefaultResourceRequestsPrefix+string(name)
	}
	for _, container := range pods.LongRunning(&pod.Spec) {
		if slices.Contains(container.ResizePolicy, restarts) {
			return "the resizePolicy of container " + container.Name + " would restart it"
		}
		if slices.ContainsFunc(pods.RequestVariables(&container), tellsRequest) {
			return "container " + container.Name + " reads it from a variable, and would start too small after a crash"
		}
	}
	return ""
}

// mayScale errs on the safe side for an autoscaler of another kind, such as an operator's, whose pods are not known.
func mayScale(autoscaler *autoscalingv2.HorizontalPodAutoscaler, pod *corev1.Pod) bool {
	target := autoscaler.Spec.ScaleTargetRef
	hasKnownPods := target.Kind == "Deployment" || target.Kind == "StatefulSet"
	return !hasKnownPods || kube.Key(target.Kind, target.Name) == pods.WorkloadKey(pod)
}

// measuresUtilization reports whether autoscaler divides the use of a resource by its request.
func measuresUtilization(autoscaler *autoscalingv2.HorizontalPodAutoscaler, name corev1.ResourceName) bool {
	return slices.ContainsFunc(autoscaler.Spec.Metrics, func(metric autoscalingv2.MetricSpec) bool {
		ofPod := metric.Resource
		ofContainer := metric.ContainerResource
		return ofPod != nil && ofPod.Name == name && ofPod.Target.AverageUtilization != nil ||
			ofContainer != nil && ofContainer.Name == name && ofContainer.Target.AverageUtilization != nil
	})
}

// floor returns the least that the LimitRanges let container request.
func (r *rules) floor(container *corev1.Container, name corev1.ResourceName) (least int64) {
	for _, limitRange := range r.limitRanges.Items {
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			least = max(least, amountOf(item.Min, name))
			if ratio, isSet := item.MaxLimitRequestRatio[name]; isSet {
				limit := float64(amountOf(container.Resources.Limits, name))
				least = max(least, int64(math.Ceil(limit/ratio.AsApproximateFloat64())))
			}
		}
	}
	return least
}
