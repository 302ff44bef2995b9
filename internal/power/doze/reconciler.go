package doze

import (
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// settlingPoll is how often the agent is asked while it pages a pod out, and settledPoll how often afterwards.
	settlingPoll = 500 * time.Millisecond
	settledPoll  = control.DozeLease / 4
	// retry is how soon a pod is looked at again after a failure, or while it waits to grow back.
	retry = 5 * time.Second
	// handOver is how long a new leader leaves shrunk pods alone, so that their owners can say that they still doze.
	handOver = 30 * time.Second
)

// pass is one reconcile of one pod.
type pass struct {
	dozer  *Dozer
	pod    *corev1.Pod
	entry  *entry
	record record
	awake  requests
}

// Reconcile implements reconcile.Reconciler. A request names a pod.
func (d *Dozer) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod := &corev1.Pod{}
	err := d.Client.Get(ctx, request.NamespacedName, pod, client.DisableReadYourWritesConsistency)
	if apierrors.IsNotFound(err) || err == nil && pods.Finished(pod) {
		d.drop(request.NamespacedName)
		return ctrl.Result{}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}

	p := &pass{dozer: d, pod: pod, entry: new(d.read(pod))}
	defer d.store(request.NamespacedName, p.entry)
	p.entry.Notes = nil
	p.record, err = recordOf(pod)
	if err != nil {
		p.note(err.Error())
		return ctrl.Result{}, reconcile.TerminalError(err)
	}
	p.awake = p.record.awakeRequests(pod)
	p.entry.lent = p.awake.total(corev1.ResourceMemory) - p.countedMemory()

	var wait time.Duration
	switch untilOwnersKnown := handOver - d.Clock.Since(d.ledSince); {
	case p.entry.order != nil && d.Clock.Now().Before(p.entry.expires):
		wait, err = p.doze(ctx)
	case !p.entry.wasClaimed && IsShrunk(pod) && untilOwnersKnown > 0 && d.After > 0 && !d.Leaving(ctx):
		wait = min(untilOwnersKnown, time.Second)
	default:
		wait, err = p.rouse(ctx)
	}
	if apierrors.IsConflict(err) {
		// The cache is behind, or the kubelet has just written the pod's status.
		return ctrl.Result{RequeueAfter: settlingPoll / 5}, nil
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "changing a pod's requests")
		p.note(err.Error())
		wait = retry
	}
	return ctrl.Result{RequeueAfter: wait}, nil
}

func (p *pass) note(note string) { p.entry.Notes = append(p.entry.Notes, note) }

// countedMemory returns the least memory that is set aside for the pod, now or once the kubelet has followed its spec.
func (p *pass) countedMemory() int64 {
	return min(currentRequests(p.pod).total(corev1.ResourceMemory), grantedRequests(p.pod).total(corev1.ResourceMemory))
}

// tellAgent completes order with the pod's requests, and sends it.
func (p *pass) tellAgent(ctx context.Context, order control.Doze) (control.DozeReport, error) {
	order.Pod.UID = p.pod.UID
	order.AwakeMilliCPU = p.awake.total(corev1.ResourceCPU)
	if p.entry.lent > 0 {
		order.ShrunkBytes = p.countedMemory()
	}
	report, err := p.dozer.Agents.Doze(ctx, p.pod.Spec.NodeName, order)
	if err == nil && report.Failure != "" {
		err = errors.New("the node agent reports that " + report.Failure)
	}
	// If this message is lost, the agent stops paging the pod out once control.DozeLease has passed.
	p.entry.agentKnows = order.Stage != control.StageAwake
	return report, err
}

// doze has the agent page the pod out, and makes its requests follow what it then uses. It returns when to look again.
func (p *pass) doze(ctx context.Context) (time.Duration, error) {
	order := *p.entry.order
	order.Stage = control.StageDozing
	order.ProbePeriod = pods.ProbePeriod(&p.pod.Spec)
	limit := pageOutLimitOf(p.pod)
	order.PageOutLimit = limit.bytes
	report, err := p.tellAgent(ctx, order)
	p.entry.show(report)
	if err != nil {
		// Without the agent, nothing would notice that the pod needs its room again.
		p.note("it does not doze, because " + err.Error())
		return retry, p.growBack(ctx)
	}
	p.dozer.listen(p.pod.Spec.NodeName)
	switch {
	case report.Obstacle != "":
		p.note("its memory is not paged out, because " + report.Obstacle)
	case report.ReachedLimit:
		p.note(limit.describe())
	}

	wait := settlingPoll
	if report.Settled {
		wait = settledPoll
	}
	return wait, p.shrink(ctx, report)
}

// show takes over the figures of report. The resident memory always varies a little, which is no reason to write a status.
func (e *entry) show(report control.DozeReport) {
	resident := (report.ResidentBytes + mebibyte - 1) / mebibyte
	change := max(resident, e.ResidentMiB) - min(resident, e.ResidentMiB)
	if !e.Dozes || !report.Dozes || report.Settled && change > max(2, e.ResidentMiB/4) {
		e.ResidentMiB = resident
	}
	e.Answered = true
	e.Dozes = report.Dozes
	e.AwakeMiB = max(report.AwakeBytes/mebibyte, e.ResidentMiB)
	if !e.Dozes {
		e.ResidentMiB = 0
	}
}

func (p *pass) shrink(ctx context.Context, report control.DozeReport) error {
	rules, err := readRules(ctx, p.dozer.Client, p.pod.Namespace)
	if err != nil {
		return err
	}
	if pending := pendingResize(p.pod); pending.Reason == corev1.PodReasonInfeasible && IsShrunk(p.pod) {
		// A kubelet that gives containers swap refuses to resize their memory, but not their CPU.
		refused := corev1.ResourceCPU
		if p.entry.lent > 0 {
			refused = corev1.ResourceMemory
		}
		p.refuse("the kubelet refuses: "+pending.Message, refused)
	}

	now := situation{pod: p.pod, awake: p.awake, rules: rules, report: report, refused: p.entry.refused}
	wanted, notes := p.dozer.planWithinLimit(now, p.entry)
	p.entry.Notes = append(p.entry.Notes, notes...)
	if equality.Semantic.DeepEqual(wanted, p.awake) {
		return p.growBack(ctx)
	}
	err = resize(ctx, p.dozer.Client, p.pod, p.record, wanted)
	if why := whyRefused(err); why != "" {
		p.refuse(why, shrinkable...)
	}
	return err
}

func (p *pass) refuse(why string, names ...corev1.ResourceName) {
	refused := map[corev1.ResourceName]string{}
	maps.Copy(refused, p.entry.refused)
	for _, name := range names {
		refused[name] = why
	}
	p.entry.refused = refused
}

// growBack takes the next step towards a pod that is as it was before it dozed. Each step changes the pod, and so causes a pass.
func (p *pass) growBack(ctx context.Context) error {
	switch {
	case !IsShrunk(p.pod) || p.pod.DeletionTimestamp != nil:
		return nil
	case !equality.Semantic.DeepEqual(p.awake, currentRequests(p.pod)):
		return resize(ctx, p.dozer.Client, p.pod, p.record, p.awake)
	// The kubelet goes on trying by itself, so an uninstall need not wait for it.
	case hasGrownBack(p.pod, p.awake) || p.dozer.Leaving(ctx):
		return removeRecord(ctx, p.dozer.Client, p.pod, p.record)
	}
	return nil
}

// rouse ends a doze. It returns when to look again.
func (p *pass) rouse(ctx context.Context) (time.Duration, error) {
	p.entry.Dozes = false
	isGrowing := IsShrunk(p.pod) && p.pod.DeletionTimestamp == nil
	// The agent comes first, since it may be paging the pod out. If it cannot be reached, it is not doing so for long.
	switch {
	case isGrowing:
		_, _ = p.tellAgent(ctx, control.Doze{Stage: control.StageBorrowing})
	case p.entry.agentKnows:
		_, _ = p.tellAgent(ctx, control.Doze{Stage: control.StageAwake})
	}
	if !isGrowing {
		p.entry.lent = 0
		return 0, nil
	}
	if err := p.growBack(ctx); err != nil {
		return 0, err
	}
	return retry, p.replaceIfStuck(ctx)
}
