// Package android reconciles Android devices, and the tasks that run against them.
package android

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// defaultHoldTimeout is how long a device may take to boot.
const defaultHoldTimeout = 5 * time.Minute

// DeviceReconciler reconciles RedroidInstances.
type DeviceReconciler struct {
	*power.Governor
	// Image is Dormouse's own, for the helpers in a device's pod.
	Image string
	// Namespace has the gateways.
	Namespace string

	bases baseLocks
}

// devicePass is one reconcile of one device. It edits device's status in place.
type devicePass struct {
	*DeviceReconciler
	device, stored *v1alpha1.RedroidInstance
	now            time.Time
	children       *children.Set
	report         health.Report
	recheck        time.Duration

	// layerPod has the layer's name, and may be anyone's. pod is the device's own, under any name. Either may be nil.
	layerPod, pod *corev1.Pod
	turns         []turn
	// unfit says why the device can have no pod at all, and trouble what is wrong with the one that it has.
	unfit, trouble *health.Problem
}

// CheckDevice returns what is wrong with device that its schema cannot say, and that needs no cluster to see.
func CheckDevice(device *v1alpha1.RedroidInstance) []*health.Problem {
	return health.Found(power.Check(&device.Spec.PowerSpec), power.CheckSources("spec.allowFrom", device.Spec.AllowFrom))
}

// Reconcile settles whose turn it is at the device, asks the power model whether it should
// run, gives it the one pod that follows from both, and starts the runs that it is ready for.
func (r *DeviceReconciler) Reconcile(ctx context.Context, device *v1alpha1.RedroidInstance) (ctrl.Result, error) {
	if device.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	p := &devicePass{DeviceReconciler: r, device: device, stored: device.DeepCopy(), now: r.Clock.Now(), children: r.Client.Of(device)}
	for _, problem := range CheckDevice(device) {
		p.report.Add(problem)
	}
	if !p.report.Add(p.reconcile(ctx)) && p.report.Worst() != nil {
		power.DescribeUnknown(device, p.report.Worst())
	}
	if !p.report.Outdated() {
		p.report.Add(r.Publish(ctx, p.stored, device))
	}
	return p.report.Result(p.recheck)
}

func (p *devicePass) reconcile(ctx context.Context) error {
	if err := p.observe(ctx); err != nil {
		return err
	}
	neededBy := p.holdForRuns()
	verdict, err := p.Govern(ctx, p.subject(neededBy))
	if err != nil {
		return err
	}
	p.recheckIn(verdict.Recheck)

	// The pod comes first: a client may be waiting for it.
	wanted, err := p.wantedPod(verdict)
	if err != nil {
		return err
	}
	waiting := p.followPod(ctx, wanted)
	p.applyNetwork(ctx, verdict, wanted.role == rolePrivate)
	p.report.Add(p.children.Prune(ctx, &corev1.ServiceList{}, &networkingv1.NetworkPolicyList{}))
	if wanted.role == roleDevice {
		p.startRuns(ctx, wanted, cmp.Or(waiting, verdict.Problem))
	} else {
		p.startRuns(ctx, wanted, waiting)
	}
	p.describe(verdict, wanted, waiting)
	return nil
}

func (p *devicePass) recheckIn(wait time.Duration) { p.recheck = health.Soonest(p.recheck, wait) }

func (p *devicePass) observe(ctx context.Context) error {
	// The base is not for one device to empty, and neither is a layer that nobody confirmed.
	if request := p.device.Status.ResetRequest; request != nil && (p.device.Spec.BaseMode || request.Layer != layerOf(p.device)) {
		p.device.Status.ResetRequest = nil
	}
	if err := errors.Join(p.observePod(ctx), p.observeRuns(ctx)); err != nil {
		return err
	}
	faults := []error{p.checkRoles(ctx)}
	if faults[0] == nil {
		faults[0] = p.claimLayer(ctx)
	}
	for _, claim := range claimsOf(p.device) {
		faults = append(faults, checkClaim(ctx, p.Client, p.device.Namespace, claim))
	}
	for _, fault := range faults {
		if problem, ok := errors.AsType[*health.Problem](fault); ok && problem.Stalled {
			p.unfit = cmp.Or(p.unfit, problem)
		} else if fault != nil {
			return fault
		}
	}
	return nil
}

func (p *devicePass) holdTimeout() time.Duration {
	if sleep := p.device.Spec.Sleep; sleep != nil {
		return sleep.HoldTimeout.Or(defaultHoldTimeout)
	}
	return defaultHoldTimeout
}

// serves reports whether the device has a pod for its Service, booted or not.
func (p *devicePass) serves() bool {
	return p.pod != nil && roleOf(p.pod) == roleDevice && p.pod.DeletionTimestamp == nil && !pods.Finished(p.pod)
}

func (p *devicePass) subject(neededBy string) power.Subject {
	device := p.device
	subject := power.Subject{
		Target: device, NeededBy: neededBy, HoldTimeout: p.holdTimeout(), Service: device.Name,
		Ports: []v1alpha1.RoutePort{{PortPolicy: v1alpha1.PortPolicy{Port: device.Spec.ADBPort}, Name: "adb", TargetPort: adbdPort, TargetPortName: "adb", ADB: true}},
		Backend: v1alpha1.Backend{Pods: &v1alpha1.PodBackend{
			Kind: children.KindOf(device), Name: device.Name, Labels: podLabels(device, roleDevice), Selector: selectorOf(device, roleDevice),
		}},
		Serving: p.serves() && pods.Ready(p.pod), Down: !p.serves(),
		HasOwnPolicy: true,
	}
	if p.pod != nil && !p.serves() {
		subject.Retiring = append(subject.Retiring, p.pod.UID)
	}
	hopeless := p.trouble
	if p.pod == nil {
		hopeless = power.Conditions(device).StillStalled(v1alpha1.ReasonChildRefused, v1alpha1.ReasonNameTaken)
	}
	if hopeless = cmp.Or(p.unfit, hopeless); hopeless != nil && hopeless.Stalled && !subject.Serving {
		subject.Failure = hopeless.Message
	}
	return subject
}

// describe takes waiting to be what the wanted pod has yet to do, or nil.
func (p *devicePass) describe(verdict power.Verdict, wanted occupant, waiting *health.Problem) {
	device := p.device
	outcome := power.Outcome{State: v1alpha1.StateStarting, Gone: p.pod == nil || roleOf(p.pod) != roleDevice}
	outcome.Requests = pods.Requests(&corev1.PodSpec{Containers: []corev1.Container{{Resources: device.Spec.Resources}}}, 1)
	reason, message := verdict.Reason, verdict.Message
	p.report.Add(p.unfit)
	switch {
	case wanted.role == roleDevice && waiting == nil:
		outcome.State, reason, message = v1alpha1.StateRunning, v1alpha1.ReasonBooted, "Android has booted"
	case wanted.role == roleDevice || wanted.role == roleReset:
		p.report.Add(waiting)
	case verdict.Mode == power.Awake && wanted.run != nil:
		p.report.Add(health.Waiting(v1alpha1.ReasonLayerInUse, "its data is in use by the task %s; it starts once that has ended", wanted.run.task))
	case verdict.Mode == power.Awake:
		p.report.Add(health.Waiting(v1alpha1.ReasonBooting, "waiting for its old pod to end"))
	default:
		// Sleep mends nothing.
		p.report.Add(power.Conditions(device).StillStalled(append([]string{v1alpha1.ReasonBinderMissing, v1alpha1.ReasonLayerUnsupported}, pods.Faults...)...))
	}
	p.report.Add(verdict.Problem)
	problem := p.report.Worst()
	power.Describe(device, verdict, outcome.Beset(problem), p.now)
	power.Conditions(device).SetReady(problem, reason, message)
	if device.Status.PodName = ""; p.pod != nil {
		device.Status.PodName = p.pod.Name
	}
}
