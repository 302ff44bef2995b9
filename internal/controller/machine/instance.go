package machine

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	// hostFinalizer stays on an Instance or a Disk until its host has removed it.
	hostFinalizer = "dormouse.dev/host"
	// roomRecheck is how often to check again for room. No watch reports some changes, such as the end of an unrelated
	// pod on the node.
	roomRecheck = 15 * time.Second
	// fleetActor is the prefix of the actor in the override that suspends a machine while its Fleet is drained.
	fleetActor = "fleet/"
)

type basePass = driver.Pass[*v1alpha1.Instance]

// pass is one reconcile of one Instance. It implements power.Steps.
type pass struct {
	*Family
	*basePass
	instance *v1alpha1.Instance
	// restored is the state from the restore annotation, which says where a restored machine was before.
	restored restore.State
	// fleet is nil if the machine has not been scheduled, or if its Fleet has been deleted.
	fleet *v1alpha1.Fleet
	// secrets is set only while the host is waiting for them.
	secrets *v1alpha1.InstanceSecrets
}

// CheckInstance returns the problems of instance that the CRD's schema cannot express and that can be found without a
// cluster.
func CheckInstance(instance *v1alpha1.Instance) []*health.Problem {
	return health.Found(power.Check(&instance.Spec.PowerSpec), power.CheckSources("spec.allowFrom", instance.Spec.AllowFrom))
}

func (f *Family) instanceKind() driver.Kind[*v1alpha1.Instance] {
	start := func(base *basePass) *pass { return &pass{Family: f, basePass: base, instance: base.Object} }
	kind := power.Kind(f.Governor, func(base *basePass) power.Steps { return start(base) })
	kind.Check = CheckInstance
	kind.Finalize = func(ctx context.Context, base *basePass) error { return start(base).finalize(ctx) }
	return lifetime.Limit(kind)
}

// Observe reads the machine's Fleet, and suspends the machine while that Fleet is being drained.
func (p *pass) Observe(ctx context.Context) (power.Subject, error) {
	// These run after status is written, because a client may be waiting for the status, and other reconciles for
	// allocationLock.
	p.AfterStatus(p.sendSecrets)
	p.AfterStatus(p.reserveMemory)
	p.AfterStatus(p.saveRestoreState)

	if err := p.readFleet(ctx); err != nil {
		return power.Subject{}, err
	}
	if err := p.Client.SetFinalizer(ctx, hostFinalizer, true, p.Stored, p.instance); err != nil {
		return power.Subject{}, err
	}
	status := &p.instance.Status
	p.restored = identify(p.instance, &status.HostIdentity)
	byFleet := func(override v1alpha1.Override) bool { return strings.HasPrefix(override.Actor, fleetActor) }
	status.Suspended = slices.DeleteFunc(status.Suspended, byFleet)
	if p.draining() {
		drain := v1alpha1.Override{Actor: fleetActor + p.fleet.Name, Reason: "its host is being drained"}
		status.Suspended = power.WithOverride(status.Suspended, drain)
	}
	return p.subject(), nil
}

// Apply finds a host, room, disks and addresses for the machine. It records them in status.assignment, which is what
// the host's agent acts on.
func (p *pass) Apply(ctx context.Context, verdict power.Verdict) error {
	if p.move(ctx) {
		p.holdForMove()
	} else {
		p.assign(ctx, verdict)
	}
	secrets, err := p.readSecrets(ctx)
	p.Report.Add(err)
	if err == nil {
		p.secrets = secrets
	}
	p.applyService(ctx, verdict)
	p.reportGuest(verdict)
	return nil
}

func (p *pass) readFleet(ctx context.Context) error {
	name := p.instance.Status.Fleet
	if name == "" {
		return nil
	}
	fleet := &v1alpha1.Fleet{}
	if err := p.Client.Get(ctx, client.ObjectKey{Name: name}, fleet); err != nil {
		return health.Unobserved("Fleet "+name, client.IgnoreNotFound(err))
	}
	p.fleet = fleet
	return nil
}

func (p *pass) sendSecrets(ctx context.Context) error {
	if p.secrets == nil {
		return nil
	}
	return control.AgentOf(p.fleet, p.Identity).SendSecrets(ctx, p.instance.Status.ID, *p.secrets)
}

func (p *pass) draining() bool { return p.fleet != nil && p.fleet.Spec.Drain }

// finalize keeps the Instance until its host has removed the machine.
func (p *pass) finalize(ctx context.Context) error {
	if err := p.readFleet(ctx); err != nil {
		return err
	}
	status := &p.instance.Status
	if status.Move != nil {
		p.move(ctx)
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for its move to end")
	}
	if p.fleet == nil || status.Assignment == nil || status.Host != nil && status.Host.State == v1alpha1.HostDeleted {
		return p.Client.SetFinalizer(ctx, hostFinalizer, false, p.Stored, p.instance)
	}
	status.State = v1alpha1.StateStopping
	status.Why = "waiting for the Fleet " + p.fleet.Name + " to remove it"
	if !isReady(p.fleet) {
		status.Why += "; if that host is gone for good, an administrator can delete the Fleet"
	}
	p.Conditions().SetReady(health.Waiting(v1alpha1.ReasonDeleting, "%s", status.Why), "", "")
	return nil
}

// hostProblem returns the problem that the host reports, or nil.
func (p *pass) hostProblem() *health.Problem {
	if host := p.instance.Status.Host; host != nil && host.Problem != nil {
		return health.Stalled(host.Problem.Reason, "%s", host.Problem.Message)
	}
	return nil
}

func (p *pass) serving() bool {
	status := &p.instance.Status
	return status.Host != nil && status.Host.State == v1alpha1.HostRunning && !status.Host.Silent &&
		status.Assignment != nil && status.Assignment.Power == v1alpha1.PowerOn
}

// state reports whether the guest is running. A guest that is hibernating or shutting down counts as started until that
// has finished.
func (p *pass) state() power.BackendState {
	switch {
	case p.serving():
		return power.BackendServing
	case isDown(&p.instance.Status):
		return power.BackendGone
	}
	return power.BackendStarted
}

func (p *pass) subject() power.Subject {
	instance := p.instance
	status := &instance.Status
	subject := power.Subject{Observed: power.Observed{State: p.state()}, AllowFrom: instance.Spec.AllowFrom}
	if status.Fleet != "" {
		subject.Backend.Machine = &v1alpha1.MachineBackend{Fleet: status.Fleet, ID: status.ID}
	}
	for _, port := range instance.Spec.Ports {
		subject.Service = instance.Name
		subject.Ports = append(subject.Ports, v1alpha1.RoutePort{
			PortPolicy: v1alpha1.PortPolicy{Port: port},
			Name:       portName(port),
			TargetPort: port,
		})
	}

	onHost := p.hostProblem()
	beforeAssignment := p.Conditions().StillStalled(
		v1alpha1.ReasonNotFound, v1alpha1.ReasonDiskInUse, v1alpha1.ReasonSubnetFull, v1alpha1.ReasonAddressTaken,
		v1alpha1.ReasonSnapshotMismatch)
	// A wake need not wait for a save, which it interrupts.
	subject.Stop = power.StopNotAwaited
	switch {
	case onHost != nil && status.Host.State == v1alpha1.HostRunning:
		// A guest that failed to hibernate is still running, and serves its clients.
	case onHost != nil:
		subject.Failure = onHost.Message
	case beforeAssignment != nil && status.Assignment == nil:
		subject.Failure = beforeAssignment.Message
	}
	return subject
}

func portName(port int32) string { return "tcp-" + strconv.Itoa(int(port)) }

func (p *pass) applyService(ctx context.Context, verdict power.Verdict) {
	instance := p.instance
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: instance.Name, Labels: children.StandardLabels(instance.Name, "machine")},
	}
	for _, port := range instance.Spec.Ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name:       portName(port),
			Protocol:   corev1.ProtocolTCP,
			Port:       port,
			TargetPort: intstr.FromInt32(port),
		})
	}
	instance.Status.Address = ""
	if len(service.Spec.Ports) > 0 {
		err := power.ApplyService(ctx, p.Children, service, verdict)
		p.Report.Add(err)
		if err == nil {
			instance.Status.Address = net.JoinHostPort(instance.Name+"."+instance.Namespace, strconv.Itoa(int(instance.Spec.Ports[0])))
		}
	}
	p.Report.Add(p.Children.Prune(ctx, &corev1.ServiceList{}))
}

// hostNeedsSecrets reports whether the host is waiting for the machine's Secrets. That includes a host that cannot
// pull the image, because the pull secret may have been fixed since it was last sent.
func (p *pass) hostNeedsSecrets() bool {
	host := p.instance.Status.Host
	if host == nil || !isReady(p.fleet) {
		return false
	}
	pullFailed := host.Problem != nil && host.Problem.Reason == v1alpha1.ReasonImageUnavailable
	return host.State == v1alpha1.HostAwaitingSecrets || pullFailed && p.instance.Spec.ImagePullSecret != nil
}

// readSecrets returns the Secrets to send to the host, or nil if it needs none.
// It reads from the API server, because the cache does not contain users' Secrets.
func (p *pass) readSecrets(ctx context.Context) (*v1alpha1.InstanceSecrets, error) {
	if !p.hostNeedsSecrets() {
		return nil, nil
	}
	spec := &p.instance.Spec
	var secrets v1alpha1.InstanceSecrets
	read := func(into *[]byte, ref *v1alpha1.SecretKeyRef, defaultKey string) error {
		if ref == nil {
			return nil
		}
		var secret corev1.Secret
		key := cmp.Or(ref.Key, defaultKey)
		err := p.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.instance.Namespace, Name: string(ref.Name)}, &secret)
		if client.IgnoreNotFound(err) != nil {
			return health.Unobserved("Secret "+string(ref.Name), err)
		}
		*into = secret.Data[key]
		if len(*into) == 0 {
			return health.Stalled(v1alpha1.ReasonNotFound, "there is no Secret %s with the key %s; create it", ref.Name, key)
		}
		return nil
	}
	var pull *v1alpha1.SecretKeyRef
	if spec.ImagePullSecret != nil {
		pull = &v1alpha1.SecretKeyRef{Name: spec.ImagePullSecret.Name}
	}
	// Send them again soon, in case the agent restarts before it has used them.
	p.RequeueAfter(roomRecheck / 3)
	if err := read(&secrets.Ignition, spec.IgnitionRef, "ignition.yaml"); err != nil {
		return nil, err
	}
	if err := read(&secrets.UserData, spec.UserDataRef, "user-data"); err != nil {
		return nil, err
	}
	if err := read(&secrets.DockerConfig, pull, corev1.DockerConfigJsonKey); err != nil {
		return nil, err
	}
	return &secrets, nil
}
