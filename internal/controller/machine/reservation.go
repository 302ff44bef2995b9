package machine

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// reservationRetry is how long to wait before recreating a reservation pod that the kubelet rejected.
const reservationRetry = time.Minute

func reservationName(instance string) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", instance, "memory")
}

// buildReservation returns a pod that does nothing but request a guest's memory. A guest runs outside any pod so that
// it survives pod restarts, and without this pod the scheduler would give its memory to other pods.
func buildReservation(instance *v1alpha1.Instance, name, node, image string, memory int64) *corev1.Pod {
	size := *resource.NewQuantity(memory, resource.BinarySI)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   name,
			Labels: labels.Merge(children.StandardLabels(instance.Name, "machine"), labels.Set{v1alpha1.LabelInstance: instance.Name}),
		},
		Spec: corev1.PodSpec{
			NodeName:                      node,
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:            "reservation",
				Image:           image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Args:            []string{"idle"},
				Resources: corev1.ResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceMemory: size, corev1.ResourceCPU: resource.MustParse("1m")},
					Limits:   corev1.ResourceList{corev1.ResourceMemory: size, corev1.ResourceCPU: resource.MustParse("100m")},
				},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

// reserveMemory keeps a reservation pod of the right size while the machine uses memory on a host that is a Kubernetes
// node.
func (p *pass) reserveMemory(ctx context.Context) error {
	if p.fleet == nil || p.fleet.Status.NodeName == "" || p.instance.DeletionTimestamp != nil {
		return nil
	}
	name := reservationName(p.instance.Name)
	memory := usageOf(p.instance).memory
	pod, err := children.Find[corev1.Pod](ctx, p.Children, name)
	switch {
	case err != nil || pod == nil && memory == 0:
		return err
	case pod == nil:
		reservation := buildReservation(p.instance, name, p.fleet.Status.NodeName, p.Image, memory)
		err := p.Children.Apply(ctx, reservation, children.Policy{WriteOnce: true})
		if problem, ok := errors.AsType[*health.Problem](err); ok {
			p.Event(corev1.EventTypeWarning, problem.Reason, "its memory cannot be reserved on its node: "+problem.Message)
		}
		return err
	case pod.Spec.Containers[0].Resources.Requests.Memory().Value() == memory && !pods.Finished(pod):
		return nil
	}
	if wait := pod.CreationTimestamp.Add(reservationRetry).Sub(p.Now); wait > 0 && pods.Finished(pod) {
		p.RequeueAfter(wait)
		return nil
	}
	return p.Children.Delete(ctx, pod, metav1.DeletePropagationBackground)
}
