package access

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
)

var someRange = rapid.SampledFrom([]string{"0.0.0.0/0", "10.0.0.0/8", "10.0.1.0/24", "192.0.2.0/24", "192.0.2.7/32"})

func TestAGuardAdmitsWhomTheGatewayDid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		guard := Guard{Namespace: "shop", Pods: labels.Set{"app": "db"}, GatewayNamespace: "system"}
		for _, cidr := range rapid.SliceOfN(someRange, 0, 3).Draw(t, "allowFrom") {
			guard.AllowFrom = append(guard.AllowFrom, v1alpha1.Source{CIDR: cidr})
		}
		somePort := rapid.SampledFrom([]int32{1, 2, 80, 81, 5432, 65535})
		guarded := rapid.SliceOfN(somePort, 1, 3).Draw(t, "ports")
		for _, port := range guarded {
			guard.Ports = append(guard.Ports, v1alpha1.RoutePort{TargetPort: port})
		}
		own := rapid.SliceOfN(someRange, 0, 2).Draw(t, "own ranges")
		service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, LoadBalancerSourceRanges: own}}
		guard.Narrow(service)

		client := Client{
			Address: netip.MustParseAddr(rapid.SampledFrom([]string{
				"10.0.0.1",
				"10.0.1.1",
				"192.0.2.7",
				"198.51.100.1",
			}).Draw(t, "client")),
		}
		within := func(ranges []string) bool {
			return len(ranges) == 0 ||
				slices.ContainsFunc(ranges, func(text string) bool { return netip.MustParsePrefix(text).Contains(client.Address) })
		}
		allowed := CompileRules("shop", guard.AllowFrom).Grant(client) != Denied
		if got := within(service.Spec.LoadBalancerSourceRanges); got != (allowed && within(own)) {
			t.Errorf("the ranges %v admit it: %t", service.Spec.LoadBalancerSourceRanges, got)
		}
		port := somePort.Draw(t, "port")
		policies := map[string]Policy{"guard": CompilePolicy(guard.policy("guard"))}
		got := Admit(policies, client, Destination{Labels: guard.Pods, Port: port})
		if got != (allowed || !slices.Contains(guarded, port)) {
			t.Errorf("the policy admits it: %t", got)
		}
	})
}
