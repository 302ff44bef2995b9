// Package application reconciles Applications.
package application

import (
	"cmp"
	"context"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// firstStatusDelay is the longest that a new Application's status waits for its address.
const firstStatusDelay = 3 * time.Second

// Reconciler reconciles Applications.
type Reconciler struct{ *power.Governor }

type basePass = driver.Pass[*v1alpha1.Application]

// pass is one reconcile of one Application. It implements power.Steps.
type pass struct {
	*basePass
	app    *v1alpha1.Application
	bypass *power.Bypass
	// server is nil for a Job or a CronJob.
	server *server
	found  result
	// notes are warnings that do not keep the Application from being Ready.
	notes []string
	// claimError is set if the pods must not mount the PVC: it is not known to be ours, or it is yet to be restored.
	claimError error
	// claimToDelete is a PVC that the spec no longer has. It is deleted only once all other children have been applied.
	claimToDelete *corev1.PersistentVolumeClaim
	// restoreState is the part of this pass's status that must survive a backup and restore.
	restoreState restore.State
}

// result is what applying one type of workload has found.
type result struct {
	outcome power.Outcome
	// problem is what is wrong with the workload itself. A failure to write a child is reported in preference to it.
	problem *health.Problem
	// progressing and progressReason are for the condition Progressing.
	progressing    bool
	progressReason string
}

func (r *Reconciler) kind() driver.Kind[*v1alpha1.Application] {
	start := func(base *basePass) *pass { return &pass{basePass: base, app: base.Object, bypass: r.Bypass} }
	kind := power.Kind(r.Governor, func(base *basePass) power.Steps { return start(base) })
	kind.Check = Check
	kind.Finalize = func(ctx context.Context, base *basePass) error {
		base.SkipStatus()
		return start(base).finalize(ctx)
	}
	kind.Failed = func(base *basePass, problem *health.Problem) {
		power.DescribeFailure(base, problem)
		base.Conditions().Set(v1alpha1.ConditionProgressing, false, problem.Reason, "")
	}
	return kind
}

// Observe reconciles the PVC, and reads the workload.
func (p *pass) Observe(ctx context.Context) (power.Subject, error) {
	p.forgetOtherTypes()
	p.Report.Add(p.reconcileClaim(ctx))
	if p.app.Spec.CronJob != nil || p.app.Spec.Job != nil {
		// A Job or CronJob has no address, so it cannot sleep. It can only be suspended, and a resume need not wait for
		// that to finish.
		return power.Subject{Observed: power.Observed{State: power.BackendGone}}, nil
	}
	return p.observeServer(ctx)
}

// Apply brings the workload to the verdict's depth, and prunes the children of other types of workload.
func (p *pass) Apply(ctx context.Context, verdict power.Verdict) (err error) {
	switch {
	case p.app.Spec.CronJob != nil:
		p.found, err = p.applyCronJob(ctx, verdict)
	case p.app.Spec.Job != nil:
		p.found, err = p.applyJob(ctx, verdict)
	default:
		p.found = p.applyServer(ctx, verdict)
	}
	if err != nil {
		return err
	}
	p.Report.Add(p.Children.Prune(ctx, &appsv1.DeploymentList{}, &corev1.ServiceList{}, &batchv1.CronJobList{}, &batchv1.JobList{}))
	if p.claimToDelete != nil && p.Children.Complete() {
		p.Report.Add(p.Children.Delete(ctx, p.claimToDelete, metav1.DeletePropagationBackground))
	}
	p.Report.Add(p.restoreState.Keep(ctx, p.Client, p.Stored, p.app))

	// A problem with the address is more useful than a rollout that is merely in progress, so it is reported first.
	if problem := p.found.problem; problem != nil && problem.Reason == v1alpha1.ReasonRollingOut {
		p.Report.Add(verdict.Problem)
	}
	p.Report.Add(p.found.problem)
	return nil
}

// Describe sets the condition Progressing, and adds the notes to the message of Ready.
func (p *pass) Describe(verdict power.Verdict, problem *health.Problem) power.Outcome {
	if problem != nil && (problem.Stalled || problem.Reason == v1alpha1.ReasonObservationError) {
		p.Conditions().Set(v1alpha1.ConditionProgressing, false, problem.Reason, "")
	} else {
		p.Conditions().Set(v1alpha1.ConditionProgressing, p.found.progressing, p.found.progressReason, "")
	}

	outcome := p.found.outcome
	outcome.ReadyReason = cmp.Or(outcome.ReadyReason, verdict.Reason)
	message := cmp.Or(outcome.ReadyMessage, verdict.Message)
	outcome.ReadyMessage = strings.Join(append([]string{message}, p.notes...), "; ")
	if p.Stored.Status.ObservedGeneration != p.app.Generation {
		p.AfterStatus(p.recordNotes)
	}
	p.deferFirstStatus(verdict, problem)
	return outcome
}

// isNew reports whether the Application has never had a status, but for the default, whose observedGeneration is -1.
func (p *pass) isNew() bool { return p.Stored.Status.ObservedGeneration <= 0 }

// deferFirstStatus saves a write for each new Application that sleeps. Its address is normally published within
// moments, which would at once outdate a status that says it is pending.
func (p *pass) deferFirstStatus(verdict power.Verdict, problem *health.Problem) {
	pending := verdict.Route != nil && problem != nil && problem.Reason == v1alpha1.ReasonAddressPending
	if !p.isNew() || !pending || verdict.Depth != power.DepthRunning || p.Report.Failure() != nil {
		return
	}
	if wait := verdict.Route.CreationTimestamp.Add(firstStatusDelay).Sub(p.Now); wait > 0 && wait <= firstStatusDelay {
		p.SkipStatus()
		p.RequeueAfter(wait)
	}
}

func (p *pass) recordNotes(context.Context) error {
	for _, note := range p.notes {
		p.Event(corev1.EventTypeWarning, "Caution", note)
	}
	return nil
}

// forgetOtherTypes clears the workload's fields in status if the spec has changed to another type of workload.
func (p *pass) forgetOtherTypes() {
	status := &p.app.Status
	if status.WorkloadType == p.app.Spec.Type() {
		return
	}
	*status = v1alpha1.ApplicationStatus{
		CommonStatus:             status.CommonStatus,
		PowerStatus:              status.PowerStatus,
		WorkloadType:             p.app.Spec.Type(),
		PersistentVolumeClaimRef: status.PersistentVolumeClaimRef,
		RetainedClaimRef:         status.RetainedClaimRef,
	}
	status.Address = ""
}

// failureBeforeSleep keeps the last Stalled condition while the workload is scaled to zero, as no pods are left to inspect.
// It does not for an adopted workload, which may have been fixed with no change to this spec.
func (p *pass) failureBeforeSleep() *health.Problem {
	if p.app.Spec.WorkloadRef != nil {
		return nil
	}
	return p.Conditions().StillStalled(pods.Faults...)
}

// applyWorkload applies a child that creates pods, unless claimError forbids them to mount the PVC.
func (p *pass) applyWorkload(ctx context.Context, child client.Object, policy children.Policy) error {
	if p.claimError != nil {
		return p.claimError
	}
	return p.Children.Apply(ctx, child, policy)
}

func (p *pass) ref() *v1alpha1.ChildRef {
	return &v1alpha1.ChildRef{Namespace: p.app.Namespace, Name: p.app.Name}
}
