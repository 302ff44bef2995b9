package machine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// onHost returns the machine's assignment and its host's report. Either is empty, not nil, if there is none yet.
func (p *pass) onHost() (*v1alpha1.Assignment, *v1alpha1.HostStatus) {
	status := &p.instance.Status
	return cmp.Or(status.Assignment, &v1alpha1.Assignment{}), cmp.Or(status.Host, &v1alpha1.HostStatus{})
}

// booted reports whether the guest is running, and has been through the latest requested restart and restore.
func (p *pass) booted() bool {
	assigned, host := p.onHost()
	isRestored := assigned.Restore == nil || host.Restored >= assigned.Restore.Sequence
	return p.serving() && host.BootToken == assigned.BootToken && isRestored
}

// reportGuest lists the guest's devices in status, and reports what is wrong with it or its host.
func (p *pass) reportGuest(verdict power.Verdict) {
	pending := p.describeDevices(p.onHost())
	p.Report.Add(p.refusal())
	p.Report.Add(p.hostProblem())
	p.Report.Add(p.fleetProblem())
	if verdict.Mode != power.Awake {
		return
	}
	if status := &p.instance.Status; status.IsCopying() {
		p.Report.Add(health.Waiting(v1alpha1.ReasonMoving, "it is moving to the Fleet %s, and goes on there", status.Move.To))
		return
	}
	if !p.booted() {
		p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "its guest is starting"))
		return
	}
	if len(pending) > 0 {
		p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "waiting for its guest to be given %s", health.Some(pending)))
	}
	if route := verdict.Route; route != nil && route.Status.ClosedPort != 0 {
		p.Report.Add(p.closedPortProblem(route.Status.ClosedPort))
	}
}

// Describe implements power.Steps.
func (p *pass) Describe(verdict power.Verdict, problem *health.Problem) power.Outcome {
	// The route still says why the machine could not be assigned, and the gateway refuses its clients until a pass clears that.
	if verdict.Route != nil && verdict.Route.Spec.Failure != "" && p.Stored.Status.Assignment == nil && p.instance.Status.Assignment != nil {
		p.RequeueAfter(time.Millisecond)
	}
	p.describeRestartRequired()
	assigned, host := p.onHost()
	awake := running(assigned.Size, host)
	outcome := power.Outcome{
		State:   v1alpha1.StateStarting,
		Backend: p.state(),
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewQuantity(awake.cpus, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(awake.memory, resource.BinarySI),
		},
	}
	if problem != nil && problem.Reason != v1alpha1.ReasonBooting {
		outcome.Awaits = problem.Message
	}
	if verdict.Mode != power.Awake && host.State == v1alpha1.HostHibernated {
		outcome.Detail = bytesText(host.SavedBytes) + " on disk"
	}
	if verdict.Mode != power.Awake || !p.booted() {
		return outcome
	}

	outcome.State = v1alpha1.StateRunning
	outcome.ReadyReason = v1alpha1.ReasonRunning
	outcome.ReadyMessage = "its guest runs on " + p.instance.Status.Fleet
	if host.Accelerator == "tcg" {
		outcome.ReadyMessage += ", emulated, which is much slower than KVM"
	}
	if host.ClockBehind {
		outcome.ReadyMessage += "; its clock is behind until it next asks its router by NTP, since it has neither cloud-init nor an agent"
	}
	if host.MemoryLost != "" {
		outcome.ReadyReason = v1alpha1.ReasonMemoryLost
		outcome.ReadyMessage = host.MemoryLost
		p.AfterStatus(p.recordMemoryLost)
	}
	return outcome
}

// recordMemoryLost records one warning Event when a guest had to boot instead of resuming. The driver does not record
// it, because the Instance is still Ready.
func (p *pass) recordMemoryLost(context.Context) error {
	ready := driver.NewReason(p.Stored, p.instance, v1alpha1.ConditionReady)
	if ready != nil && ready.Reason == v1alpha1.ReasonMemoryLost {
		p.Event(corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	return nil
}

func (p *pass) describeRestartRequired() {
	assigned, host := p.onHost()
	if host.Size == (v1alpha1.MachineSize{}) || host.Size == assigned.Size {
		meta.RemoveStatusCondition(&p.instance.Status.Conditions, v1alpha1.ConditionRestartRequired)
		return
	}
	message := fmt.Sprintf("it gets %s and %s at its next boot; run: dormouse vm restart -n %s %s",
		health.Count(int(assigned.Size.CPUs), "CPU"), bytesText(assigned.Size.MemoryBytes), p.instance.Namespace, p.instance.Name)
	p.Conditions().Set(v1alpha1.ConditionRestartRequired, true, v1alpha1.ReasonSizeChanged, message)
}

// closedPortProblem reports a port on which the guest does not listen. Until the connection timeout has passed since
// the guest started, it reports only that the guest is booting.
func (p *pass) closedPortProblem(port int32) *health.Problem {
	instance := p.instance
	left := power.HoldTimeout(p.Object)
	if status := &instance.Status; status.State == v1alpha1.StateRunning && status.Since != nil {
		left -= p.Now.Sub(status.Since.Time)
	}
	if left > 0 {
		p.RequeueAfter(left)
		return health.Waiting(v1alpha1.ReasonBooting, "its guest is starting, and does not listen on port %d yet", port)
	}
	return health.Waiting(v1alpha1.ReasonPortNotListening,
		"its guest does not listen on port %d; see whether it has booted with: dormouse logs -n %s %s",
		port, instance.Namespace, instance.Name)
}

// describeDevices lists the disks and interfaces in status, and returns the names of those that are not attached yet.
func (p *pass) describeDevices(assigned *v1alpha1.Assignment, host *v1alpha1.HostStatus) (pending []string) {
	status := &p.instance.Status
	describe := func(name v1alpha1.DeviceName, id string) v1alpha1.DeviceStatus {
		if slices.Contains(host.Devices, v1alpha1.HostDevice{ID: id, Attached: true}) {
			return v1alpha1.DeviceStatus{Name: name, State: "Attached"}
		}
		pending = append(pending, string(name))
		return v1alpha1.DeviceStatus{Name: name, State: "Pending"}
	}
	status.Disks = nil
	status.NetworkInterfaces = nil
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
