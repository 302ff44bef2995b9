package android

import (
	"cmp"
	"context"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

func serviceName(device *v1alpha1.RedroidInstance, as role) string {
	if as == rolePrivate {
		return children.UniqueName(validation.DNS1035LabelMaxLength, "", device.Name, "private")
	}
	return device.Name
}

// addressOf returns the host and port at which other pods reach the device's pod in the given role.
func addressOf(device *v1alpha1.RedroidInstance, as role) string {
	port := device.Spec.ADBPort
	if as == rolePrivate {
		port = adbdPort
	}
	return net.JoinHostPort(serviceName(device, as)+"."+device.Namespace, strconv.Itoa(int(port)))
}

func buildService(device *v1alpha1.RedroidInstance, as role) *corev1.Service {
	port := corev1.ServicePort{Name: "adb", Protocol: corev1.ProtocolTCP, Port: adbdPort, TargetPort: intstr.FromInt32(adbdPort)}
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: serviceName(device, as), Labels: children.StandardLabels(device.Name, "android")},
		Spec:       corev1.ServiceSpec{Selector: selectorOf(device, as)},
	}
	if as == roleDevice {
		spec := device.Spec.Service.DeepCopy()
		port.Port = device.Spec.ADBPort
		port.NodePort = spec.NodePort
		service.Annotations = spec.Annotations
		service.Spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
		if service.Spec.Type != corev1.ServiceTypeClusterIP && device.Spec.Sleep == nil {
			// This preserves the client's IP address, which the NetworkPolicy needs to see.
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
	}
	service.Spec.Ports = []corev1.ServicePort{port}
	return service
}

// buildPolicy returns a NetworkPolicy that admits only the allowed clients to the device's pods, because adb has no
// password and gives root access.
func buildPolicy(device *v1alpha1.RedroidInstance, gatewayNamespace string) *networkingv1.NetworkPolicy {
	from := append(access.Peers(device.Namespace, device.Sources()), access.GatewayPeer(gatewayNamespace))
	return access.IngressPolicy(children.Name("redroid", device.Name), map[string]string{v1alpha1.LabelDevice: device.Name}, from, adbdPort)
}

func (p *devicePass) applyNetwork(ctx context.Context, verdict power.Verdict, private bool) {
	p.Report.Add(p.applyPolicy(ctx))
	err := power.ApplyService(ctx, p.Children, buildService(p.device, roleDevice), verdict)
	p.Report.Add(err)
	p.device.Status.Address = ""
	if err == nil {
		p.device.Status.Address = addressOf(p.device, roleDevice)
	}
	if private {
		p.Report.Add(p.Children.Apply(ctx, buildService(p.device, rolePrivate), children.Policy{}))
	}
}

func (p *devicePass) applyPolicy(ctx context.Context) error {
	policy := buildPolicy(p.device, p.Namespace)
	isolated, err := access.Isolated(ctx, p.Client, p.device.Namespace, podLabels(p.device, roleDevice))
	if err != nil {
		p.Children.Keep(policy)
		return err
	}
	// NetworkPolicies are additive. A user's policy already isolates the pods, so adding ours could only admit more
	// clients.
	if isolated {
		return nil
	}
	// We own the whole spec, so a plain patch will do, and managedFields need not track each field.
	spec := policy.Spec.DeepCopy()
	if err := p.Children.Apply(ctx, policy, children.Policy{WriteOnce: true}); err != nil {
		return err
	}
	return p.Children.Patch(ctx, policy, func() { policy.Spec = *spec })
}
