package application

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// scaleDownPatience is how long a wake waits for a scale to zero to reach every pod. That takes a moment, unless
// something refuses it or a StatefulSet is ending its pods one by one, and then those that are left can stay.
const scaleDownPatience = 10 * time.Second

// server is a workload that serves, as it was observed: our own Deployment, or one that workloadRef names.
type server struct {
	work *workload
	pods []corev1.Pod
	// awakeReplicas is the count that it has, or would have, while awake.
	awakeReplicas int32
	// missing says why a referenced workload cannot be used.
	missing *health.Problem
	// revived is true if something else has undone our scaling to zero.
	revived bool
	// lossOnStop says what data a scale to zero would destroy.
	lossOnStop string
	// oldPods is set while a start waits for earlier pods to leave its volume.
	oldPods *health.Problem
	// scale gives it so many replicas, and returns it as it then is.
	scale func(context.Context, int32) (*workload, error)
}

// workloadOf names the workload that app runs.
func workloadOf(app *v1alpha1.Application) (kind, name string) {
	if ref := app.Spec.WorkloadRef; ref != nil {
		return string(ref.Kind), ref.Name
	}
	return string(app.Spec.Type()), app.Name
}

func (p *pass) reconcileServer(ctx context.Context) (found result, err error) {
	observe := p.observeOwn
	if p.app.Spec.WorkloadRef != nil {
		observe = p.observeReferenced
	}
	s, err := observe(ctx)
	if err != nil {
		return found, err
	}
	if s.work.object != nil {
		if s.pods, err = pods.Of(ctx, p.Client, p.app.Namespace, kube.Key(workloadOf(p.app))); err != nil {
			return found, err
		}
	}
	// What runs nothing has nothing to lose, and may stay asleep.
	if p.app.Spec.WorkloadRef != nil && (s.work.replicas > 0 || len(s.pods) > 0) {
		s.lossOnStop = s.work.lossOnStop(&p.app.Spec)
	}
	diagnosis := pods.Diagnose(s.pods, p.now, p.holdTimeout())
	service := ServiceSpec(p.app)
	if found.verdict, err = p.Govern(ctx, p.subject(s, service, diagnosis.Problem)); err != nil {
		return found, err
	}

	// The workload comes first: a client may be waiting for it.
	scaled := p.report.Add(p.follow(ctx, s, found.verdict.Run))
	if s.missing != nil && !found.verdict.Routed {
		// With no workload there is no selector to give, and an empty one must not replace a good one.
		p.children.Keep(&corev1.Service{ObjectMeta: childMeta(p.app)})
	} else {
		p.applyServices(ctx, service, s.work, found.verdict)
	}
	p.assess(&found, s, diagnosis, scaled)
	return found, nil
}

func (p *pass) observeOwn(ctx context.Context) (*server, error) {
	live, err := children.Find[appsv1.Deployment](ctx, p.children, p.app.Name)
	if err != nil {
		return nil, err
	}
	desired := buildDeployment(p.app, live)
	// A pass that ends before it has applied the Deployment must not have it pruned.
	p.children.Keep(desired)
	s := &server{work: &workload{}}
	if live != nil {
		s.work = deploymentWorkload(live)
		desired.ResourceVersion = live.ResourceVersion
	}
	s.work.selector, s.work.template = desired.Spec.Selector, desired.Spec.Template

	var autoscalers autoscalingv1.HorizontalPodAutoscalerList
	if err := p.Client.List(ctx, &autoscalers, client.UnsafeDisableDeepCopy, client.InNamespace(p.app.Namespace),
		client.MatchingFields{workloadIndex: kube.Key(workloadOf(p.app))}); err != nil {
		return nil, health.Unobserved("HorizontalPodAutoscalers", err)
	}
	s.awakeReplicas = awakeReplicas(desired.Spec.Replicas, len(autoscalers.Items) > 0, s.work.replicas, p.app.Status.ScaledDown)
	if claim, _ := buildClaim(p.app); claim != nil && singleNode(claim) && s.awakeReplicas > 1 {
		p.notes = append(p.notes, "only one node can mount the claim, so replicas on other nodes will not start; use one replica, or ReadWriteMany")
	}
	s.scale = func(ctx context.Context, replicas int32) (*workload, error) {
		desired.Spec.Replicas = &replicas
		if err := p.applyWorkload(ctx, desired, children.Policy{GiveBack: true}); live == nil && err != nil {
			return nil, err
		} else if !p.report.Add(err) {
			// An edit that is refused must not keep the Deployment that exists from sleeping and waking.
			err := p.children.Patch(ctx, live, func() { live.Spec.Replicas = &replicas })
			return deploymentWorkload(live), err
		}
		p.app.Status.DeploymentRef = p.ref()
		return deploymentWorkload(desired), nil
	}
	return s, nil
}

// awakeReplicas gives the count to whoever has the say: the spec, unless it is silent or an autoscaler is at work.
func awakeReplicas(inSpec *int32, autoscaled bool, live int32, scaledDown *v1alpha1.ScaledDown) int32 {
	switch {
	case inSpec != nil && (!autoscaled || *inSpec == 0):
		return *inSpec
	case live > 0:
		return live
	case scaledDown != nil:
		return scaledDown.Replicas
	}
	return ptr.Deref(inSpec, 1)
}

func (p *pass) subject(s *server, service *v1alpha1.ServiceSpec, trouble *health.Problem) power.Subject {
	kind, name := workloadOf(p.app)
	subject := power.Subject{
		Target: p.app, HoldTimeout: p.holdTimeout(),
		Backend: v1alpha1.Backend{Pods: &v1alpha1.PodBackend{Kind: kind, Name: name, Labels: s.work.template.Labels}},
		Serving: slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool { return pods.Ready(&pod) }),
		Revived: s.revived, Down: s.work.replicas == 0,
		LossOnStop: s.lossOnStop,
	}
	// Pods on a shared volume all end before any starts, so a client must not be sent to one that is left.
	scaledDown := p.app.Status.ScaledDown
	overdue := scaledDown != nil && p.now.Sub(scaledDown.Time.Time) > scaleDownPatience && s.work.sharedVolume() == ""
	subject.Stuck = overdue || p.scaleConflict() || s.lossOnStop != "" && s.work.replicas > 0
	if service != nil {
		subject.Service, subject.Ports = p.app.Name, routePorts(service, &s.work.template)
		subject.Backend.Pods.Sticky = service.SessionAffinity == corev1.ServiceAffinityClientIP
	}
	for i := range s.pods {
		if s.pods[i].DeletionTimestamp == nil {
			subject.Down = false
		} else {
			subject.Retiring = append(subject.Retiring, s.pods[i].UID)
		}
	}
	if p.scaleConflict() {
		subject.NeededBy = "something that keeps resetting its scale"
	}
	refusal := power.Conditions(p.app).StillStalled(v1alpha1.ReasonNameTaken, v1alpha1.ReasonChildRefused)
	switch problem := s.work.rollout(trouble); {
	case s.missing != nil:
		subject.Failure = s.missing.Message
	case p.scaleConflict() && s.work.replicas == 0:
		subject.Failure = p.scaleConflictProblem().Message
	case s.awakeReplicas == 0:
		subject.Failure = "its spec asks for no replicas"
	case problem != nil && problem.Stalled && !subject.Serving:
		subject.Failure = problem.Message
	case s.work.object == nil && refusal != nil:
		subject.Failure = refusal.Message
	}
	// Pods of a stranger's workload with this name are not ours to dial.
	if s.work.object == nil {
		subject.Backend.Pods = nil
	}
	return subject
}

// follow scales the workload as the verdict says.
func (p *pass) follow(ctx context.Context, s *server, run bool) error {
	if s.missing != nil {
		return nil
	}
	status, replicas := &p.app.Status, s.awakeReplicas
	if !run && !p.scaleConflict() {
		replicas = 0
		// The count is stored before it is destroyed.
		if s.work.replicas > 0 && (status.ScaledDown == nil || s.revived || status.ScaledDown.Replicas != s.awakeReplicas) {
			status.ScaledDown = &v1alpha1.ScaledDown{Replicas: s.awakeReplicas, Generation: s.work.object.GetGeneration(), Time: metav1.NewTime(p.now).Rfc3339Copy()}
			if err := p.checkpoint(ctx); err != nil {
				status.ScaledDown = p.stored.Status.ScaledDown
				return err
			}
		}
	}
	if replicas > 0 {
		var err error
		if s.oldPods, err = p.beforeStart(ctx, s.work, s.pods); err != nil {
			return err
		}
	}
	if s.oldPods != nil {
		if p.app.Spec.WorkloadRef != nil {
			return nil
		}
		// Our own Deployment is applied all the same, so that a workload of another type is pruned.
		replicas = 0
	}
	work, err := s.scale(ctx, replicas)
	if err != nil {
		return err
	}
	if s.work = work; replicas > 0 {
		status.ScaledDown = nil
	}
	return nil
}

// checkpoint stores the record of the scale ahead of the pass's own write of status.
func (p *pass) checkpoint(ctx context.Context) error {
	next := p.stored.DeepCopy()
	next.Status.ScaledDown, next.Status.ScaleResets, next.Status.WorkloadType = p.app.Status.ScaledDown, p.app.Status.ScaleResets, p.app.Status.WorkloadType
	if err := p.Client.Status().Update(ctx, next, children.FieldOwner); err != nil {
		return err
	}
	p.stored, p.app.ObjectMeta = next, *next.ObjectMeta.DeepCopy()
	return nil
}

func (p *pass) assess(found *result, s *server, diagnosis pods.Diagnosis, scaled bool) {
	status := &p.app.Status
	status.ReadyReplicas = 0
	for i := range s.pods {
		if pods.Ready(&s.pods[i]) {
			status.ReadyReplicas++
		}
	}
	if s.work.selector != nil {
		status.PodSelector = metav1.FormatLabelSelector(s.work.selector)
	}
	found.outcome = power.Outcome{
		State: v1alpha1.StateStarting, Gone: len(s.pods) == 0 && s.work.replicas == 0, Requests: pods.Requests(&s.work.template.Spec, s.awakeReplicas),
	}
	found.progressReason = v1alpha1.ReasonRolloutComplete
	if p.scaleConflict() {
		p.report.Add(p.scaleConflictProblem())
	}
	if found.verdict.StopRefused {
		p.report.Add(health.Stalled(v1alpha1.ReasonSleepUnsafe, "it is suspended, but %s", found.verdict.Message))
	}
	if found.verdict.Mode != power.Awake {
		found.problem, found.reason, found.message = cmp.Or(s.missing, p.failureBeforeSleep()), found.verdict.Reason, found.verdict.Message
		return
	}

	found.problem, found.reason, found.message = cmp.Or(s.missing, s.work.rollout(diagnosis.Problem)), v1alpha1.ReasonAvailable, s.work.availability()
	found.recheck = diagnosis.Recheck
	switch route := found.verdict.Route; {
	case !found.verdict.Run:
		found.problem = health.Waiting(v1alpha1.ReasonOldPodsEnding, "waiting for its old pods to end")
		found.outcome.Awaits = found.problem.Message
	case s.oldPods != nil:
		found.problem = s.oldPods
		found.outcome.Awaits = found.problem.Message
	case found.problem == nil && scaled && s.awakeReplicas == 0:
		found.reason, found.outcome.State, found.outcome.Why = v1alpha1.ReasonScaledToZero, v1alpha1.StateStopped, "its spec asks for no replicas"
	case status.ReadyReplicas > 0:
		found.outcome.State = v1alpha1.StateRunning
		if route != nil && slices.ContainsFunc(route.Spec.Ports, func(port v1alpha1.RoutePort) bool { return port.TargetPort == route.Status.ClosedPort }) {
			closed := pods.DiagnoseClosedPort(s.pods, route.Status.ClosedPort, p.now, p.holdTimeout())
			p.report.Add(closed.Problem)
			found.recheck = health.Soonest(found.recheck, closed.Recheck)
		}
	}
	if found.progressing = found.problem != nil; found.progressing {
		found.progressReason = v1alpha1.ReasonRollingOut
	}
}
