// Package access decides whether a client may reach a target through the gateway. A backend sees only the gateway's
// address, so the gateway must enforce allowFrom and NetworkPolicies on its behalf.
package access

import (
	"cmp"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Client is where a connection comes from.
type Client struct {
	Address netip.Addr
	// Pod is nil unless a live pod has the address.
	Pod *Pod
}

// Pod is a client's identity.
type Pod struct {
	// Name is "namespace/name".
	Name, Namespace         string
	Labels, NamespaceLabels labels.Set
}

// String returns the client's pod name or, if it is not a pod, its address.
func (c Client) String() string {
	if c.Pod != nil {
		return c.Pod.Name
	}
	return c.Address.String()
}

// Grant is what a client may do.
type Grant int

// The grants.
const (
	Denied Grant = iota
	// Passive clients are served while the target is awake, but neither wake it nor keep it awake.
	Passive
	Active
)

// peer matches clients: by address if it has a range, else by pod.
type peer struct {
	addresses netip.Prefix
	except    []netip.Prefix

	// namespace applies when namespaces is nil.
	namespace        string
	namespaces, pods labels.Selector
}

func podPeer(namespace string, namespaces, pods *metav1.LabelSelector) peer {
	match := peer{namespace: namespace, pods: selector(cmp.Or(pods, &metav1.LabelSelector{}))}
	if namespaces != nil {
		match.namespaces = selector(namespaces)
	}
	return match
}

func addressPeer(cidr string, except ...string) peer {
	match := peer{pods: labels.Nothing()}
	match.addresses, _ = netip.ParsePrefix(cidr)
	for _, text := range except {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return peer{pods: labels.Nothing()}
		}
		match.except = append(match.except, prefix)
	}
	return match
}

// selector compiles a label selector. An invalid one matches nothing, so that a mistake admits nobody.
func selector(from *metav1.LabelSelector) labels.Selector {
	compiled, err := metav1.LabelSelectorAsSelector(from)
	if err != nil {
		return labels.Nothing()
	}
	return compiled
}

func (p *peer) matches(client Client) bool {
	if p.addresses.IsValid() {
		return p.addresses.Contains(client.Address) &&
			!slices.ContainsFunc(p.except, func(e netip.Prefix) bool { return e.Contains(client.Address) })
	}
	if client.Pod == nil || !p.pods.Matches(client.Pod.Labels) {
		return false
	}
	if p.namespaces != nil {
		return p.namespaces.Matches(client.Pod.NamespaceLabels)
	}
	return p.namespace == client.Pod.Namespace
}

func anyMatches(peers []peer, client Client) bool {
	for i := range peers {
		if peers[i].matches(client) {
			return true
		}
	}
	return false
}

// Rules is a target's allowFrom, ready for use on every connection.
type Rules struct{ active, passive []peer }

// CompileRules returns the rules of a target in namespace, whose own pods are always allowed.
func CompileRules(namespace string, allowFrom []v1alpha1.Source) Rules {
	rules := Rules{active: []peer{podPeer(namespace, nil, nil)}}
	for _, source := range allowFrom {
		match := podPeer(cmp.Or(source.Namespace, namespace), source.NamespaceSelector, source.PodSelector)
		if source.CIDR != "" {
			match = addressPeer(source.CIDR)
		}
		if source.Passive {
			rules.passive = append(rules.passive, match)
		} else {
			rules.active = append(rules.active, match)
		}
	}
	return rules
}

// Grant returns what client may do.
func (r Rules) Grant(client Client) Grant {
	switch {
	case anyMatches(r.passive, client):
		return Passive
	case anyMatches(r.active, client):
		return Active
	}
	return Denied
}
