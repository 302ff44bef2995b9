package application

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// scaleDownTimeout is how long a wake waits for a scale to zero to reach every pod. That normally takes a moment. It
// takes longer if something rejects the change, or if a StatefulSet terminates its pods one by one, and the remaining
// pods can then be kept.
const scaleDownTimeout = 10 * time.Second

// server is a long-running workload as this pass observed it: our own Deployment, or the adopted workload that
// spec.workloadRef names.
type server struct {
	work      *workloads.Workload
	pods      []corev1.Pod
	diagnosis pods.Diagnosis
	// awakeReplicas is its replica count while it is awake.
	awakeReplicas int32
	// missing says why an adopted workload cannot be used.
	missing *health.Problem
	// scaledUpExternally is true if something else has undone our scaling to zero.
	scaledUpExternally bool
	// deployed is true if its pod template has changed since then.
	deployed bool
	// lossOnStop says what data a scale to zero would destroy.
	lossOnStop string
	// awaited is set while a start waits for old pods to stop using its volume, or for a store of its Environment.
	awaited *health.Problem
	// live and desired are our own Deployment. Both are nil for an adopted workload, and live is nil until it is created.
	live, desired *appsv1.Deployment
	// creating is true in the first pass of a new Application, if no other Deployment has its name.
	creating bool
}

// workloadOf names the workload that app runs.
func workloadOf(app *v1alpha1.Application) (kind, name string) {
	if ref := app.Spec.WorkloadRef; ref != nil {
		return string(ref.Kind), ref.Name
	}
	return string(app.Spec.Type()), app.Name
}

func (p *pass) observeServer(ctx context.Context) (power.Subject, error) {
	observe := p.observeOwn
	if p.app.Spec.WorkloadRef != nil {
		observe = p.observeAdopted
	}
	s, err := observe(ctx)
	if err != nil {
		return power.Subject{}, err
	}
	if s.work.Object != nil {
		s.pods, err = pods.Of(ctx, p.Client, p.app.Namespace, kube.Key(workloadOf(p.app)))
		if err != nil {
			return power.Subject{}, err
		}
	}
	// A workload that runs nothing has nothing to lose, and may stay asleep.
	if p.app.Spec.WorkloadRef != nil && s.state() != power.BackendGone {
		s.lossOnStop = s.work.LossOnStop(p.app.Spec.DeleteEmptyDirData, "set spec.deleteEmptyDirData: true")
	}
	s.diagnosis = pods.Diagnose(s.pods, p.Now, power.HoldTimeout(p.app))
	p.server = s
	subject := p.subject(s)
	err = p.addOtherServices(ctx, s, &subject)
	return subject, err
}

func (p *pass) applyServer(ctx context.Context, verdict power.Verdict) result {
	s := p.server
	// The workload comes first, because a client may be waiting for it.
	err := p.scaleToDepth(ctx, s, verdict)
	p.Report.Add(err)
	if s.missing != nil && !verdict.Routed {
		// Without the workload the selector is unknown, so keep the Service as it is.
		p.Children.Keep(&corev1.Service{ObjectMeta: childMeta(p.app)})
	} else {
		p.applyServices(ctx, ServiceSpec(p.app), s.work, verdict)
	}
	return p.assess(s, verdict, err == nil)
}

// state says how much of the workload exists.
func (s *server) state() power.BackendState {
	ready := func(pod corev1.Pod) bool { return pods.Ready(&pod) }
	notTerminating := func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }
	switch {
	case slices.ContainsFunc(s.pods, ready):
		return power.BackendServing
	case s.work.Replicas > 0 || slices.ContainsFunc(s.pods, notTerminating):
		return power.BackendStarted
	case len(s.pods) > 0:
		return power.BackendTerminating
	}
	return power.BackendGone
}

// stopProgress says whether a scale to zero can be expected to reach every pod.
func (p *pass) stopProgress(s *server) power.StopProgress {
	scaledDown := p.app.Status.ScaledDown
	overdue := scaledDown != nil && p.Now.Sub(scaledDown.Time.Time) > scaleDownTimeout
	switch {
	case s.scaledUpExternally, s.deployed:
		return power.StopUndone
	case p.scaleConflict(), s.lossOnStop != "" && s.work.Replicas > 0:
		return power.StopNotAwaited
	// With a shared volume, every old pod must terminate before a new one starts, so a client must not be sent to one
	// that remains.
	case overdue && s.work.SharedVolume() == "":
		return power.StopNotAwaited
	}
	return power.StopProceeds
}

func (p *pass) observeOwn(ctx context.Context) (*server, error) {
	live, err := children.Find[appsv1.Deployment](ctx, p.Children, p.app.Name)
	if err != nil {
		return nil, err
	}
	desired := buildDeployment(p.app, live)
	// Keep the Deployment from being pruned if this pass ends before applying it.
	p.Children.Keep(desired)
	s := &server{work: &workloads.Workload{}, live: live, desired: desired}
	if live != nil {
		s.work = workloads.OfDeployment(live)
		desired.ResourceVersion = live.ResourceVersion
	} else if p.isNew() {
		s.creating = apierrors.IsNotFound(p.Client.Get(ctx, client.ObjectKeyFromObject(p.app), &appsv1.Deployment{}))
	}
	s.work.Selector = desired.Spec.Selector
	s.work.Template = desired.Spec.Template

	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	err = p.Client.List(ctx, &autoscalers, client.UnsafeDisableDeepCopy, client.InNamespace(p.app.Namespace),
		client.MatchingFields{workloadIndex: kube.Key(workloadOf(p.app))})
	if err != nil {
		return nil, health.Unobserved("HorizontalPodAutoscalers", err)
	}
	s.awakeReplicas = awakeReplicas(desired.Spec.Replicas, len(autoscalers.Items) > 0, s.work.Replicas, p.app.Status.ScaledDown)
	// KEDA scales up from zero when its trigger fires, and always has an autoscaler. That is a wake, not drift to undo.
	if down := p.app.Status.ScaledDown; down != nil && len(autoscalers.Items) > 0 && s.work.Replicas > 0 {
		s.scaledUpExternally = live.Generation != down.Generation
	}
	if claim, _ := buildClaim(p.app); claim != nil && singleNode(claim) && s.awakeReplicas > 1 {
		p.notes = append(p.notes,
			"only one node can mount the claim, so replicas on other nodes will not start; use one replica, or ReadWriteMany")
	}
	return s, nil
}

// subject describes the workload to the Governor.
func (p *pass) subject(s *server) power.Subject {
	subject := power.Subject{
		Observed:   power.Observed{State: s.state(), Stop: p.stopProgress(s)},
		Failure:    p.whyCannotStart(s),
		LossOnStop: s.lossOnStop,
		Pods:       s.pods,
	}
	for i := range s.pods {
		if s.pods[i].DeletionTimestamp != nil {
			subject.Terminating = append(subject.Terminating, s.pods[i].UID)
		}
	}
	if p.scaleConflict() {
		subject.NeededBy = "something that keeps resetting its scale"
		subject.NeedAllowsDoze = true
	}

	kind, name := workloadOf(p.app)
	backend := &v1alpha1.PodBackend{Kind: kind, Name: name, Labels: s.work.Template.Labels}
	if service := ServiceSpec(p.app); service != nil {
		subject.Service = p.app.Name
		subject.Ports = routePorts(service, &s.work.Template)
		backend.Sticky = service.SessionAffinity == corev1.ServiceAffinityClientIP
		backend.ProbePorts = pods.ProbePorts(&s.work.Template.Spec)
		if len(service.IPFamilies) > 0 {
			backend.IPFamily = service.IPFamilies[0]
		}
	}
	// If the workload does not exist, pods that claim to be its own belong to someone else, and must not be dialled.
	// One that this pass creates counts as existing, which saves writing the new WakeRoute twice.
	if s.work.Object != nil || s.creating {
		subject.Backend.Pods = backend
	}
	return subject
}

// whyCannotStart returns the reason why waiting for a start is pointless, or "".
func (p *pass) whyCannotStart(s *server) string {
	rollout := s.work.RolloutProblem(s.diagnosis.Problem)
	refusal := p.Conditions().StillStalled(v1alpha1.ReasonNameTaken, v1alpha1.ReasonChildRefused)
	switch {
	case s.missing != nil:
		return s.missing.Message
	case p.scaleConflict() && s.work.Replicas == 0:
		return p.scaleConflictProblem().Message
	case s.awakeReplicas == 0:
		return "its spec asks for no replicas"
	case rollout != nil && rollout.Stalled && s.state() != power.BackendServing:
		return rollout.Message
	case s.work.Object == nil && refusal != nil:
		return refusal.Message
	}
	return ""
}
