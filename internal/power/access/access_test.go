package access

import (
	"net/netip"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
)

var (
	neighbour = Client{netip.MustParseAddr("10.0.0.1"), &Pod{Namespace: "shop", Labels: labels.Set{"role": "web"}}}
	ingress   = Client{
		netip.MustParseAddr("10.0.1.1"),
		&Pod{Namespace: "edge", Labels: labels.Set{"role": "web"}, NamespaceLabels: labels.Set{"team": "net"}},
	}
	outsider = Client{Address: netip.MustParseAddr("192.0.2.7")}
	clients  = [3]Client{neighbour, ingress, outsider}
)

func TestRules(t *testing.T) {
	for allowFrom, want := range map[string][3]Grant{
		`[]`:                        {Active, Denied, Denied},
		`[{namespace: edge}]`:       {Active, Active, Denied},
		`[{namespaceSelector: {}}]`: {Active, Active, Denied},
		`[{namespaceSelector: {matchLabels: {team: net}}, podSelector: {matchLabels: {role: db}}}]`: {Active, Denied, Denied},
		`[{podSelector: {matchLabels: {role: web}}, passive: true}]`:                                {Passive, Denied, Denied},
		`[{cidr: 0.0.0.0/0}, {namespace: edge, passive: true}]`:                                     {Active, Passive, Active},
		`[{cidr: 192.0.2.0/24}]`: {Active, Denied, Active},
		`[{namespaceSelector: {matchExpressions: [{key: a, operator: Bogus}]}}]`: {Active, Denied, Denied},
	} {
		var sources []v1alpha1.Source
		if err := yaml.UnmarshalStrict([]byte(allowFrom), &sources); err != nil {
			t.Fatal(err)
		}
		for i, client := range clients {
			if got := CompileRules("shop", sources).Grant(client); got != want[i] {
				t.Errorf("%s grants %s %d, want %d", allowFrom, client.Address, got, want[i])
			}
		}
	}
}

func TestPolicies(t *testing.T) {
	to := Destination{Labels: labels.Set{"app": "db"}, Port: 5432, PortName: "sql"}
	for spec, want := range map[string][3]bool{
		``:                                     {false, false, false},
		`ingress: [{}]`:                        {true, true, true},
		`policyTypes: [Egress]`:                {true, true, true},
		`podSelector: {matchLabels: {app: x}}`: {true, true, true},
		`ingress: [{from: [{podSelector: {matchLabels: {role: web}}}]}]`:           {true, false, false},
		`ingress: [{from: [{namespaceSelector: {matchLabels: {team: net}}}]}]`:     {false, true, false},
		`ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.1.0/24]}}]}]`: {true, false, true},
		`ingress: [{ports: [{port: sql}]}]`:                                        {true, true, true},
		`ingress: [{ports: [{port: 5000, endPort: 6000}]}]`:                        {true, true, true},
		`ingress: [{ports: [{port: 80}, {port: 5432, protocol: UDP}]}]`:            {false, false, false},
	} {
		policy := networkingv1.NetworkPolicy{Spec: networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Ingress"}}}
		policy.Namespace = "shop"
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &policy.Spec); err != nil {
			t.Fatal(err)
		}
		// Ours admits everyone, and must widen nothing.
		ours := networkingv1.NetworkPolicy{
			Spec: networkingv1.NetworkPolicySpec{
				PolicyTypes: []networkingv1.PolicyType{"Ingress"},
				Ingress:     []networkingv1.NetworkPolicyIngressRule{{}},
			},
		}
		ours.Annotations = map[string]string{v1alpha1.AnnotationOwner: "WakeRoute/application-db"}
		for i, client := range clients {
			got := Admit(map[string]Policy{"theirs": CompilePolicy(&policy), "ours": CompilePolicy(&ours)}, client, to)
			if got != want[i] {
				t.Errorf("{%s} admits %s: %v", spec, client.Address, got)
			}
		}
	}
}
