package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ProbePorts returns the ports that the startup and readiness probes of a pod use, in order.
func ProbePorts(spec *corev1.PodSpec) []int32 {
	var probes []*corev1.Probe
	for _, container := range LongRunning(spec) {
		probes = append(probes, container.StartupProbe, container.ReadinessProbe)
	}
	return portsOf(spec, probes)
}

// HTTPProbePorts returns the ports to which the kubelet sends probes in plain HTTP, in order.
func HTTPProbePorts(spec *corev1.PodSpec) []int32 {
	return portsOf(spec, slices.DeleteFunc(allProbes(spec), func(probe *corev1.Probe) bool { return !isPlainHTTP(probe) }))
}

// OpaqueProbePorts returns the ports to which the kubelet sends probes of any other kind, in order.
func OpaqueProbePorts(spec *corev1.PodSpec) []int32 {
	return portsOf(spec, slices.DeleteFunc(allProbes(spec), isPlainHTTP))
}

// ExecProbeTimeout returns how long the slowest of a pod's exec probes may run, or zero if it has none.
func ExecProbeTimeout(spec *corev1.PodSpec) (longest time.Duration) {
	for _, probe := range allProbes(spec) {
		if probe.Exec != nil {
			longest = max(longest, time.Duration(max(probe.TimeoutSeconds, 1))*time.Second)
		}
	}
	return longest
}

// ProbePeriod returns the time within which a pod's readiness and liveness probes all run once, or zero if it has none.
func ProbePeriod(spec *corev1.PodSpec) (longest time.Duration) {
	for _, container := range LongRunning(spec) {
		for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
			if probe != nil {
				longest = max(longest, time.Duration(probe.PeriodSeconds)*time.Second)
			}
		}
	}
	return longest
}

// HasReadinessProbe reports whether anything checks that a pod serves. If not, it is ready as soon as it has started.
func HasReadinessProbe(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(LongRunning(spec), func(c corev1.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil })
}

func isPlainHTTP(probe *corev1.Probe) bool {
	return probe.HTTPGet != nil && probe.HTTPGet.Scheme != corev1.URISchemeHTTPS
}

func allProbes(spec *corev1.PodSpec) (probes []*corev1.Probe) {
	for _, container := range LongRunning(spec) {
		probes = append(probes, container.StartupProbe, container.ReadinessProbe, container.LivenessProbe)
	}
	return slices.DeleteFunc(probes, func(probe *corev1.Probe) bool { return probe == nil })
}

func portsOf(spec *corev1.PodSpec, probes []*corev1.Probe) (ports []int32) {
	for _, probe := range probes {
		var port intstr.IntOrString
		switch {
		case probe == nil:
		case probe.HTTPGet != nil:
			port = probe.HTTPGet.Port
		case probe.TCPSocket != nil:
			port = probe.TCPSocket.Port
		case probe.GRPC != nil:
			port = intstr.FromInt32(probe.GRPC.Port)
		}
		if number, _ := ResolvePort(spec, port); number != 0 {
			ports = append(ports, number)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
