package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func (p *pass) describe(verdict power.Verdict) {
	instance, status := p.instance, &p.instance.Status
	assigned, host := cmp.Or(status.Assignment, &v1alpha1.Assignment{}), cmp.Or(status.Host, &v1alpha1.HostStatus{})
	pending := p.describeDevices(assigned, host)
	awake := running(assigned.Size, host)
	outcome := power.Outcome{State: v1alpha1.StateStarting, Gone: isDown(status), Requests: corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewQuantity(awake.cpus, resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(awake.memory, resource.BinarySI),
	}}
	p.report.Add(p.hostProblem())
	p.report.Add(p.fleetProblem())
	reason, message := verdict.Reason, verdict.Message
	switch {
	case verdict.Mode != power.Awake:
		if host.State == v1alpha1.HostHibernated {
			verdict.Message += "; " + bytesText(host.SavedBytes) + " on disk"
		}
	case !p.serving() || host.BootToken != assigned.BootToken:
		p.report.Add(health.Waiting(v1alpha1.ReasonBooting, "its guest is starting"))
	default:
		outcome.State, reason, message = v1alpha1.StateRunning, v1alpha1.ReasonRunning, "its guest runs on "+status.Fleet
		if host.Accelerator == "tcg" {
			message += ", emulated, which is much slower than KVM"
		}
		if host.MemoryLost != "" {
			reason, message = v1alpha1.ReasonMemoryLost, host.MemoryLost
		}
		if len(pending) > 0 {
			p.report.Add(health.Waiting(v1alpha1.ReasonBooting, "waiting for its guest to be given %s", health.Some(pending)))
		}
		if route := verdict.Route; route != nil && route.Status.ClosedPort != 0 {
			p.report.Add(p.closedPortProblem(route.Status.ClosedPort))
		}
	}
	p.report.Add(verdict.Problem)
	problem, conditions := p.report.Worst(), power.Conditions(instance)
	if was := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); problem == nil && reason == v1alpha1.ReasonMemoryLost && was != nil && was.Reason != reason {
		p.Announce(instance, corev1.EventTypeWarning, reason, message)
	}
	power.Describe(instance, verdict, outcome.Beset(problem), p.now)
	if status.State == v1alpha1.StateWaking && problem != nil && problem.Reason != v1alpha1.ReasonBooting {
		status.Why = health.Clip(problem.Message)
	}
	conditions.SetReady(problem, reason, message)
	if host.Size != (v1alpha1.MachineSize{}) && host.Size != assigned.Size {
		conditions.Set(v1alpha1.ConditionRestartRequired, true, v1alpha1.ReasonSizeChanged, fmt.Sprintf("it gets %s and %s at its next boot; run: dormouse vm restart -n %s %s",
			health.Count(int(assigned.Size.CPUs), "CPU"), bytesText(assigned.Size.MemoryBytes), instance.Namespace, instance.Name))
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionRestartRequired)
	}
}

// closedPortProblem blames the guest only once it has had its time to start.
func (p *pass) closedPortProblem(port int32) *health.Problem {
	instance := p.instance
	left := p.holdTimeout()
	if status := &instance.Status; status.State == v1alpha1.StateRunning && status.Since != nil {
		left -= p.now.Sub(status.Since.Time)
	}
	if left > 0 {
		p.recheck = health.Soonest(p.recheck, left)
		return health.Waiting(v1alpha1.ReasonBooting, "its guest is starting, and does not listen on port %d yet", port)
	}
	return health.Waiting(v1alpha1.ReasonPortNotListening, "its guest does not listen on port %d; see whether it has booted with: dormouse logs -n %s %s", port, instance.Namespace, instance.Name)
}

// describeDevices returns the names of those that the guest does not have.
func (p *pass) describeDevices(assigned *v1alpha1.Assignment, host *v1alpha1.HostStatus) (pending []string) {
	status := &p.instance.Status
	describe := func(name v1alpha1.DeviceName, id string) v1alpha1.DeviceStatus {
		if slices.Contains(host.Devices, v1alpha1.HostDevice{ID: id, Attached: true}) {
			return v1alpha1.DeviceStatus{Name: name, State: "Attached"}
		}
		pending = append(pending, string(name))
		return v1alpha1.DeviceStatus{Name: name, State: "Pending"}
	}
	status.Disks, status.NetworkInterfaces = nil, nil
	for _, entry := range p.instance.Spec.Disks {
		var disk v1alpha1.AssignedDisk
		if at := slices.IndexFunc(assigned.Disks, func(d v1alpha1.AssignedDisk) bool { return d.Name == entry.Name }); at >= 0 {
			disk = assigned.Disks[at]
		}
		described := describe(entry.Name, string(disk.ID))
		described.Device = disk.Device
		status.Disks = append(status.Disks, described)
	}
	for _, nic := range assigned.Interfaces {
		described := describe(nic.Name, nic.ID())
		address, _, _ := strings.Cut(nic.Address, "/")
		described.IPs = []string{address}
		status.NetworkInterfaces = append(status.NetworkInterfaces, described)
	}
	return pending
}
