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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	// hostFinalizer is on an Instance or a Disk until its host has removed it.
	hostFinalizer      = "dormouse.dev/host"
	defaultHoldTimeout = 5 * time.Minute
	// roomRecheck notices room that no watch shows, such as that of a pod which has ended.
	roomRecheck = 15 * time.Second
	// fleetActor starts the actor of the hold that a Fleet has while it is drained.
	fleetActor = "fleet/"
)

type instanceReconciler struct{ *Family }

// pass is one reconcile of one Instance. It edits instance's status in place.
type pass struct {
	*Family
	instance, stored *v1alpha1.Instance
	now              time.Time
	children         *children.Set
	report           health.Report
	recheck          time.Duration
	ledger           hold
	// recalled says where it was, if it has been restored.
	recalled restore.Memento
	// fleet is nil until it has one, and if that has been deleted.
	fleet *v1alpha1.Fleet
	// secrets is set if its host waits for them.
	secrets *v1alpha1.InstanceSecrets
}

// CheckInstance returns what is wrong with instance that its schema cannot say, and that needs no cluster to see.
func CheckInstance(instance *v1alpha1.Instance) []*health.Problem {
	return health.Found(power.Check(&instance.Spec.PowerSpec), power.CheckSources("spec.allowFrom", instance.Spec.AllowFrom))
}

// Reconcile asks the power model whether the machine should run, finds it a host, room, disks
// and addresses, and records all that as its assignment, which is what its host's agent acts on.
func (r instanceReconciler) Reconcile(ctx context.Context, instance *v1alpha1.Instance) (ctrl.Result, error) {
	p := &pass{Family: r.Family, instance: instance, stored: instance.DeepCopy(), now: r.Clock.Now(), children: r.Client.Of(instance), ledger: hold{lock: &r.ledger}}
	defer p.ledger.release()
	if !p.report.Add(p.reconcile(ctx)) && p.report.Worst() != nil {
		power.DescribeUnknown(instance, p.report.Worst())
	}
	if !p.report.Outdated() && p.report.Add(r.Publish(ctx, p.stored, instance)) {
		// These come last, since a client may be waiting for the rest, and every other machine for the ledger.
		if p.ledger.release(); p.secrets != nil {
			p.report.Add(control.AgentOf(p.fleet, p.Identity).SendSecrets(ctx, instance.Status.ID, *p.secrets))
		}
		p.report.Add(p.reserveMemory(ctx))
		p.report.Add(p.remember(ctx))
	}
	return p.report.Result(p.recheck)
}

func (p *pass) reconcile(ctx context.Context) error {
	instance := p.instance
	if name := instance.Status.Fleet; name != "" {
		fleet := &v1alpha1.Fleet{}
		if err := p.Client.Get(ctx, client.ObjectKey{Name: name}, fleet); err == nil {
			p.fleet = fleet
		} else if !apierrors.IsNotFound(err) {
			return health.Unobserved("Fleet "+name, err)
		}
	}
	if instance.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	if err := p.Client.SetFinalizer(ctx, hostFinalizer, true, p.stored, instance); err != nil {
		return err
	}
	p.recalled = identify(instance, &instance.Status.HostIdentity)
	for _, problem := range CheckInstance(instance) {
		p.report.Add(problem)
	}
	instance.Status.Suspended = slices.DeleteFunc(instance.Status.Suspended, func(hold v1alpha1.Override) bool { return strings.HasPrefix(hold.Actor, fleetActor) })
	if p.draining() {
		instance.Status.Suspended = power.Hold(instance.Status.Suspended, v1alpha1.Override{Actor: fleetActor + p.fleet.Name, Reason: "its host is being drained"})
	}
	verdict, err := p.Govern(ctx, p.subject())
	if err != nil {
		return err
	}
	p.recheck = verdict.Recheck
	p.assign(ctx, verdict)
	if secrets, err := p.readSecrets(ctx); p.report.Add(err) {
		p.secrets = secrets
	}
	p.applyService(ctx, verdict)
	p.describe(verdict)
	return nil
}

func (p *pass) draining() bool { return p.fleet != nil && p.fleet.Spec.Drain }

func (p *pass) finalize(ctx context.Context) error {
	status := &p.instance.Status
	if p.fleet == nil || status.Assignment == nil || status.Host != nil && status.Host.State == v1alpha1.HostDeleted {
		return p.Client.SetFinalizer(ctx, hostFinalizer, false, p.stored, p.instance)
	}
	status.State, status.Why = v1alpha1.StateStopping, "waiting for the Fleet "+p.fleet.Name+" to remove it"
	if !isReady(p.fleet) {
		status.Why += "; if that host is gone for good, an administrator can delete the Fleet"
	}
	power.Conditions(p.instance).SetReady(health.Waiting(v1alpha1.ReasonDeleting, "%s", status.Why), "", "")
	return nil
}

func (p *pass) holdTimeout() time.Duration {
	if sleep := p.instance.Spec.Sleep; sleep != nil {
		return sleep.HoldTimeout.Or(defaultHoldTimeout)
	}
	return defaultHoldTimeout
}

// hostProblem returns what the host says is wrong, or nil.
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

func (p *pass) subject() power.Subject {
	instance, status := p.instance, &p.instance.Status
	subject := power.Subject{
		Target: instance, HoldTimeout: p.holdTimeout(), OnlyByGateway: true, AllowFrom: instance.Spec.AllowFrom,
		Serving: p.serving(), Down: isDown(status),
	}
	if status.Fleet != "" {
		subject.Backend.Machine = &v1alpha1.MachineBackend{Fleet: status.Fleet, ID: status.ID}
	}
	for _, port := range instance.Spec.Ports {
		subject.Service, subject.Ports = instance.Name, append(subject.Ports, v1alpha1.RoutePort{PortPolicy: v1alpha1.PortPolicy{Port: port}, Name: portName(port), TargetPort: port})
	}
	problem := p.hostProblem()
	// A guest that could not be saved is still there, and can simply be used again.
	subject.Stuck = problem != nil && status.Host.State == v1alpha1.HostRunning
	if problem = cmp.Or(problem, power.Conditions(instance).StillStalled(v1alpha1.ReasonNotFound, v1alpha1.ReasonDiskInUse, v1alpha1.ReasonSubnetFull, v1alpha1.ReasonAddressTaken)); problem != nil &&
		!subject.Stuck && (status.Assignment == nil || p.hostProblem() != nil) {
		subject.Failure = problem.Message
	}
	return subject
}

func portName(port int32) string { return "tcp-" + strconv.Itoa(int(port)) }

func (p *pass) applyService(ctx context.Context, verdict power.Verdict) {
	instance := p.instance
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: instance.Name, Labels: children.StandardLabels(instance.Name, "machine")}}
	for _, port := range instance.Spec.Ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: portName(port), Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)})
	}
	if instance.Status.Address = ""; len(service.Spec.Ports) > 0 && p.report.Add(power.ApplyService(ctx, p.children, service, verdict)) {
		instance.Status.Address = net.JoinHostPort(instance.Name+"."+instance.Namespace, strconv.Itoa(int(instance.Spec.Ports[0])))
	}
	p.report.Add(p.children.Prune(ctx, &corev1.ServiceList{}))
}

// readSecrets reads past the cache, which holds no user's Secret. It reads a pull secret again while the image fails, in case that has been mended.
func (p *pass) readSecrets(ctx context.Context) (*v1alpha1.InstanceSecrets, error) {
	spec, host := &p.instance.Spec, p.instance.Status.Host
	if host == nil || !isReady(p.fleet) || host.State != v1alpha1.HostAwaitingSecrets &&
		(spec.ImagePullSecret == nil || host.Problem == nil || host.Problem.Reason != v1alpha1.ReasonImageUnavailable) {
		return nil, nil
	}
	var secrets v1alpha1.InstanceSecrets
	read := func(into *[]byte, ref *v1alpha1.SecretKeyRef, defaultKey string) error {
		if ref == nil {
			return nil
		}
		var secret corev1.Secret
		key := cmp.Or(ref.Key, defaultKey)
		if err := p.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.instance.Namespace, Name: string(ref.Name)}, &secret); client.IgnoreNotFound(err) != nil {
			return health.Unobserved("Secret "+string(ref.Name), err)
		}
		if *into = secret.Data[key]; len(*into) == 0 {
			return health.Stalled(v1alpha1.ReasonNotFound, "there is no Secret %s with the key %s; create it", ref.Name, key)
		}
		return nil
	}
	var pull *v1alpha1.SecretKeyRef
	if spec.ImagePullSecret != nil {
		pull = &v1alpha1.SecretKeyRef{Name: spec.ImagePullSecret.Name}
	}
	// The agent may restart before it has used them.
	p.recheck = health.Soonest(p.recheck, roomRecheck/3)
	return &secrets, cmp.Or(read(&secrets.Ignition, spec.IgnitionRef, "ignition.yaml"), read(&secrets.UserData, spec.UserDataRef, "user-data"),
		read(&secrets.DockerConfig, pull, corev1.DockerConfigJsonKey))
}
