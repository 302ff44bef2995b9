package doze

import (
	"cmp"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// sizing says how one resource's request follows its use. Amounts are in millicores or bytes.
type sizing struct {
	// The request is the use times factor, plus margin, rounded up to a multiple of unit.
	factor       float64
	margin, unit int64
	// leastStep is the least by which a request that has shrunk shrinks again. Each change is a write to the API server.
	leastStep int64
}

var sizings = map[corev1.ResourceName]sizing{
	corev1.ResourceCPU:    {factor: 2, margin: 5, unit: 1, leastStep: 20},
	corev1.ResourceMemory: {factor: 1.25, margin: 4 * mebibyte, unit: mebibyte, leastStep: 16 * mebibyte},
}

// situation is everything that decides the requests of a pod that dozes.
type situation struct {
	pod    *corev1.Pod
	awake  requests
	rules  *rules
	report control.DozeReport
	// lentByOthers is the memory by which the requests of the node's other pods have shrunk.
	lentByOthers int64
	// refused says why the API server or the kubelet has refused to shrink a resource.
	refused map[corev1.ResourceName]string
}

// plan returns the requests that the pod should have now, and notes on what it cannot free. It is a pure function.
func (s situation) plan() (wanted requests, notes []string) {
	wanted = requests{}
	for container, list := range s.awake {
		wanted[container] = list.DeepCopy()
	}
	if s.report.MilliCPU > control.BusyMilliCPU {
		return wanted, []string{"its requests stay, because it is busy"}
	}
	for _, name := range shrinkable {
		if s.awake.total(name) == 0 {
			continue
		}
		if why := cmp.Or(s.rules.whyKept(s.pod, name), s.refused[name]); why != "" {
			notes = append(notes, fmt.Sprintf("its %s request stays, because %s", name, why))
			continue
		}
		total := s.following(name)
		if name == corev1.ResourceMemory && total < s.leastMemory() {
			total = s.leastMemory()
			notes = append(notes, s.describeLendingLimit())
		}
		s.shareOut(wanted, name, total)
		s.dampen(wanted, name)
	}
	return wanted, notes
}

// used returns what the pod uses of a resource.
func (s situation) used(name corev1.ResourceName) int64 {
	if name == corev1.ResourceCPU {
		return s.report.MilliCPU
	}
	return s.report.ResidentBytes
}

// following returns the request that suits what the pod uses.
func (s situation) following(name corev1.ResourceName) int64 {
	return int64(float64(s.used(name))*sizings[name].factor) + sizings[name].margin
}

// leastMemory bounds the overcommit. The scheduler gives the freed room to other pods. If all that doze then wake at once,
// what they have lent has to fit into swap.
func (s situation) leastMemory() int64 {
	return s.awake.total(corev1.ResourceMemory) - max(0, s.report.LendableBytes-s.lentByOthers)
}

func (s situation) describeLendingLimit() string {
	if s.report.LendableBytes == 0 {
		return "its memory request stays, because its node has no swap on a disk"
	}
	return "its memory request shrinks no further, because its node's pods have freed as much as its swap holds; add swap"
}

// shareOut divides total among the containers as their requests are divided when they are awake. The scheduler and the
// kubelet look only at the sum.
func (s situation) shareOut(wanted requests, name corev1.ResourceName, total int64) {
	fraction := float64(total) / float64(s.awake.total(name))
	unit := sizings[name].unit
	for _, container := range pods.LongRunning(&s.pod.Spec) {
		awake := amountOf(s.awake[container.Name], name)
		share := max(int64(math.Ceil(float64(awake)*fraction)), s.rules.floor(&container, name), 1)
		share = (share + unit - 1) / unit * unit
		if share < awake {
			wanted[container.Name][name] = quantityOf(name, share)
		}
	}
}

// dampen leaves a request as it is, unless a change is needed or worthwhile.
func (s situation) dampen(wanted requests, name corev1.ResourceName) {
	current := currentRequests(s.pod)
	is := current.total(name)
	should := wanted.total(name)
	var changes bool
	switch {
	case should > is:
		changes = is < s.used(name) || name == corev1.ResourceMemory && is < s.leastMemory()
	case !s.report.Settled:
		// Right after the pod has been paged out, it holds less than its probes will bring back.
	case is == s.awake.total(name):
		changes = true
	default:
		changes = is-should >= max(sizings[name].leastStep, is/3)
	}
	if changes {
		return
	}
	for container, list := range current {
		if quantity, isSet := list[name]; isSet {
			wanted[container][name] = quantity
		}
	}
}
