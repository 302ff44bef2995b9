// Package android reconciles Android devices (RedroidInstances), and the tasks that run against them (RedroidTasks).
//
// A device's /data is an overlay of a read-only base, which many devices share, and a writable layer of its own. A run
// is one Job of a task against one device. layer.go explains how a layer never has two writers, and turns.go how runs
// share a device.
package android

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// DeviceReconciler reconciles RedroidInstances.
type DeviceReconciler struct {
	*power.Governor
	// Image is Dormouse's own container image, for the helper containers in a device's pod.
	Image string
	// Namespace is where the gateways run.
	Namespace string

	bases baseLocks
}

type baseDevicePass = driver.Pass[*v1alpha1.RedroidInstance]

// devicePass is one reconcile of one device. It implements power.Steps.
type devicePass struct {
	*DeviceReconciler
	*baseDevicePass
	device *v1alpha1.RedroidInstance

	// layerPod is the pod that is named after the device's layer, whoever owns it. pod is the device's own pod,
	// whatever its name. Either may be nil.
	layerPod, pod *corev1.Pod
	turns         []turn
	// specProblem says why the device cannot have a pod at all. podDiagnosis says what is wrong with the pod that it
	// has.
	specProblem, podDiagnosis *health.Problem
	// booted is true once the pod is the one that the device should have, and Android in it has booted.
	booted bool
}

// CheckDevice returns the mistakes in device that its schema cannot catch. It needs no cluster.
func CheckDevice(device *v1alpha1.RedroidInstance) []*health.Problem {
	return health.Found(power.Check(&device.Spec.PowerSpec), power.CheckSources("spec.allowFrom", device.Spec.AllowFrom))
}

func (r *DeviceReconciler) kind() driver.Kind[*v1alpha1.RedroidInstance] {
	kind := power.Kind(r.Governor, func(base *baseDevicePass) power.Steps {
		return &devicePass{DeviceReconciler: r, baseDevicePass: base, device: base.Object}
	})
	kind.Check = CheckDevice
	return kind
}

// Observe reads the device's pod and queued runs, and decides which runs may use the device.
func (p *devicePass) Observe(ctx context.Context) (power.Subject, error) {
	if err := p.observe(ctx); err != nil {
		return power.Subject{}, err
	}
	neededBy := p.setTaskOverrides()
	return p.subject(neededBy), nil
}

// Apply gives the device the pod that the verdict and the queued runs call for, and starts the runs that it is ready
// for.
func (p *devicePass) Apply(ctx context.Context, verdict power.Verdict) error {
	// The pod comes first, because a client may be waiting for it.
	wanted, err := p.wantedPod(verdict)
	if err != nil {
		return err
	}
	waiting := p.reconcilePod(ctx, wanted)
	p.applyNetwork(ctx, verdict, wanted.role == rolePrivate)
	p.Report.Add(p.Children.Prune(ctx, &corev1.ServiceList{}, &networkingv1.NetworkPolicyList{}))
	if wanted.role == roleDevice {
		p.startRuns(ctx, wanted, cmp.Or(waiting, verdict.Problem))
	} else {
		p.startRuns(ctx, wanted, waiting)
	}
	p.booted = wanted.role == roleDevice && waiting == nil
	p.Report.Add(p.specProblem)
	p.Report.Add(p.podProblem(verdict, wanted, waiting))
	return nil
}

func (p *devicePass) observe(ctx context.Context) error {
	// Drop a reset request in base mode, because other devices share the base. Also drop it if the device's layer has
	// changed since, because the user confirmed the reset of another one.
	if request := p.device.Status.ResetRequest; request != nil && (p.device.Spec.BaseMode || request.Layer != layerOf(p.device)) {
		p.device.Status.ResetRequest = nil
	}
	if err := p.observePod(ctx); err != nil {
		return err
	}
	if err := p.observeRuns(ctx); err != nil {
		return err
	}
	errs := []error{p.checkClaimConflict(ctx)}
	if errs[0] == nil {
		errs[0] = p.claimLayer(ctx)
	}
	for _, claim := range claimsOf(p.device) {
		errs = append(errs, checkClaim(ctx, p.Client, p.device.Namespace, claim))
	}
	for _, err := range errs {
		if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
			p.specProblem = cmp.Or(p.specProblem, problem)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// state says how much of the device's Android exists. A pod that a task or a reset runs does not count.
func (p *devicePass) state() power.BackendState {
	switch {
	case p.pod == nil || roleOf(p.pod) != roleDevice:
		return power.BackendGone
	case p.pod.DeletionTimestamp != nil || pods.Finished(p.pod):
		return power.BackendTerminating
	case pods.Ready(p.pod):
		return power.BackendServing
	}
	return power.BackendStarted
}

// serves reports whether the device has a pod for its Service, booted or not.
func (p *devicePass) serves() bool {
	return p.state() == power.BackendStarted || p.state() == power.BackendServing
}

// subject describes the device to the Governor.
func (p *devicePass) subject(neededBy string) power.Subject {
	device := p.device
	subject := power.Subject{
		Observed: power.Observed{State: p.state()},
		NeededBy: neededBy,
		Service:  device.Name,
		Ports: []v1alpha1.RoutePort{{
			PortPolicy:     v1alpha1.PortPolicy{Port: device.Spec.ADBPort},
			Name:           "adb",
			TargetPort:     adbdPort,
			TargetPortName: "adb",
			ADB:            true,
		}},
		Backend: v1alpha1.Backend{Pods: &v1alpha1.PodBackend{
			Kind:     children.KindOf(device),
			Name:     device.Name,
			Labels:   podLabels(device, roleDevice),
			Selector: selectorOf(device, roleDevice),
		}},
		HasOwnPolicy: true,
	}
	if p.pod != nil {
		subject.Pods = []corev1.Pod{*p.pod}
	}
	if p.pod != nil && !p.serves() {
		subject.Terminating = []types.UID{p.pod.UID}
	}
	problem := p.podDiagnosis
	if p.pod == nil {
		problem = p.Conditions().StillStalled(v1alpha1.ReasonChildRefused, v1alpha1.ReasonNameTaken)
	}
	problem = cmp.Or(p.specProblem, problem)
	if problem != nil && problem.Stalled && subject.State != power.BackendServing {
		subject.Failure = problem.Message
	}
	return subject
}

// podProblem says why the device is not Ready, or returns nil. waiting is what the desired pod is still waiting for.
func (p *devicePass) podProblem(verdict power.Verdict, wanted desiredPod, waiting *health.Problem) *health.Problem {
	switch {
	case wanted.role == roleDevice || wanted.role == roleReset:
		return waiting
	case verdict.Mode == power.Awake && wanted.run != nil:
		return health.Waiting(v1alpha1.ReasonLayerInUse, "its data is in use by the task %s; it starts once that has ended",
			wanted.run.task)
	case verdict.Mode == power.Awake:
		return health.Waiting(v1alpha1.ReasonBooting, "waiting for its old pod to end")
	}
	// Keep the last Stalled condition while the device has no pod to inspect.
	reasons := append([]string{
		v1alpha1.ReasonBinderMissing,
		v1alpha1.ReasonKernelUnsupported,
		v1alpha1.ReasonLayerUnsupported,
		v1alpha1.ReasonBaseChanged,
	}, pods.Faults...)
	return p.Conditions().StillStalled(reasons...)
}

// Describe implements power.Steps.
func (p *devicePass) Describe(power.Verdict, *health.Problem) power.Outcome {
	p.device.Status.PodName = ""
	if p.pod != nil {
		p.device.Status.PodName = p.pod.Name
	}
	android := corev1.PodSpec{Containers: []corev1.Container{{Resources: p.device.Spec.Resources}}}
	outcome := power.Outcome{State: v1alpha1.StateStarting, Backend: p.state(), Requests: pods.Requests(&android, 1)}
	if p.booted {
		outcome.State = v1alpha1.StateRunning
		outcome.ReadyReason = v1alpha1.ReasonBooted
		outcome.ReadyMessage = "Android has booted"
	}
	return outcome
}
