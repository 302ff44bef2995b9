package directory

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestWhoMayBeBehindAnUnknownAddress(t *testing.T) {
	d := New()
	now := time.Unix(1e9, 0)
	d.now = func() time.Time { return now }
	d.SetNode(nil, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.1.0/24"}}})
	add := func(name, node string, addresses ...corev1.PodIP) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
		pod.Spec.NodeName = node
		pod.Status.PodIPs = addresses
		d.SetPod(nil, pod)
		return pod
	}
	check := func(address, want string) {
		t.Helper()
		var names []string
		for _, pod := range d.Candidates(netip.MustParseAddr(address)) {
			names = append(names, pod.Identity.Name)
		}
		slices.Sort(names)
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s may be %q, want %q", address, got, want)
		}
	}
	add("here", "a")
	add("elsewhere", "b")
	check("10.0.1.9", "ns/here")
	check("10.0.2.9", "")
	// The node's own, from which outside clients may seem to come.
	check("10.0.1.0", "")
	check("10.0.1.1", "")

	// Pods that are deleted by force run on for a while.
	d.SetPod(add("hidden", "a"), nil)
	d.SetPod(add("known", "a", corev1.PodIP{IP: "10.0.1.7"}), nil)
	check("10.0.1.9", "ns/here ns/hidden")
	check("10.0.1.7", "")
	now = now.Add(deletedPodGrace + time.Second)
	check("10.0.1.7", "ns/here")
}
