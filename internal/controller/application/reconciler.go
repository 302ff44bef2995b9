// Package application reconciles Applications.
package application

import (
	"context"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// defaultHoldTimeout is how long an Application may take to start.
const defaultHoldTimeout = 2 * time.Minute

// Reconciler reconciles Applications.
type Reconciler struct{ *power.Governor }

// pass is one reconcile of one Application. It edits app's status in place.
type pass struct {
	*Reconciler
	app *v1alpha1.Application
	// stored is app as the API server has it.
	stored   *v1alpha1.Application
	now      time.Time
	children *children.Set
	report   health.Report
	// notes are warnings that do not keep the Application from being Ready.
	notes []string
	// foreignClaim is set if the claim that the pods would mount by name is not known to be ours, or is still to be restored.
	foreignClaim error
	// doomedClaim is deleted once the edit that dropped it has been applied without fault.
	doomedClaim *corev1.PersistentVolumeClaim
	// memento is what a backup must hold of this pass's status.
	memento restore.Memento
}

// result is what the part for one type of workload has found.
type result struct {
	verdict power.Verdict
	outcome power.Outcome
	// problem is the workload's own. Those of writing children come first.
	problem *health.Problem
	// reason and message describe it when it is Ready.
	reason, message string
	progressing     bool
	progressReason  string
	recheck         time.Duration
}

// Reconcile observes the workload, asks the power model whether it should run, applies
// the children to match, prunes those of other types, and writes status once.
func (r *Reconciler) Reconcile(ctx context.Context, app *v1alpha1.Application) (ctrl.Result, error) {
	p := &pass{Reconciler: r, app: app, stored: app.DeepCopy(), now: r.Clock.Now(), children: r.Client.Of(app)}
	if app.DeletionTimestamp != nil {
		p.report.Add(p.handBack(ctx))
		return p.report.Result(0)
	}
	p.forgetOtherTypes()
	for _, problem := range Check(app) {
		p.report.Add(problem)
	}
	p.report.Add(p.reconcileClaim(ctx))

	reconcileWorkload := p.reconcileServer
	switch {
	case app.Spec.CronJob != nil:
		reconcileWorkload = p.reconcileCronJob
	case app.Spec.Job != nil:
		reconcileWorkload = p.reconcileJob
	}
	found, err := reconcileWorkload(ctx)
	if p.report.Add(err) {
		p.report.Add(p.children.Prune(ctx, &appsv1.DeploymentList{}, &corev1.ServiceList{}, &batchv1.CronJobList{}, &batchv1.JobList{}))
		if p.doomedClaim != nil && p.children.Complete() {
			p.report.Add(p.children.Delete(ctx, p.doomedClaim, metav1.DeletePropagationBackground))
		}
		p.report.Add(p.memento.Keep(ctx, r.Client, p.stored, app))
		p.describe(found)
	} else if problem := p.report.Worst(); problem != nil {
		power.DescribeUnknown(app, problem)
		power.Conditions(app).Set(v1alpha1.ConditionProgressing, false, problem.Reason, "")
	}
	if !p.report.Outdated() && p.report.Add(r.Publish(ctx, p.stored, app)) && p.stored.Status.ObservedGeneration != app.Generation {
		for _, note := range p.notes {
			r.Announce(app, corev1.EventTypeWarning, "Caution", note)
		}
	}
	return p.report.Result(health.Soonest(found.recheck, found.verdict.Recheck))
}

func (p *pass) forgetOtherTypes() {
	status := &p.app.Status
	if kind := p.app.Spec.Type(); status.WorkloadType != kind {
		*status = v1alpha1.ApplicationStatus{
			CommonStatus: status.CommonStatus, PowerStatus: status.PowerStatus, WorkloadType: kind,
			PersistentVolumeClaimRef: status.PersistentVolumeClaimRef, RetainedClaimRef: status.RetainedClaimRef,
		}
		status.Address = ""
	}
}

func (p *pass) describe(found result) {
	if found.problem != nil && found.problem.Reason != v1alpha1.ReasonRollingOut {
		p.report.Add(found.problem)
	}
	p.report.Add(found.verdict.Problem)
	p.report.Add(found.problem)
	problem := p.report.Worst()
	power.Describe(p.app, found.verdict, found.outcome.Beset(problem), p.now)

	conditions := power.Conditions(p.app)
	conditions.SetReady(problem, found.reason, strings.Join(append([]string{found.message}, p.notes...), "; "))
	if problem != nil && (problem.Stalled || problem.Reason == v1alpha1.ReasonObservationError) {
		found.progressing, found.progressReason = false, problem.Reason
	}
	conditions.Set(v1alpha1.ConditionProgressing, found.progressing, found.progressReason, "")
}

// failureBeforeSleep returns what was wrong when it last ran, since sleep mends nothing.
// A referenced workload may have been mended with no change to this spec.
func (p *pass) failureBeforeSleep() *health.Problem {
	if p.app.Spec.WorkloadRef != nil {
		return nil
	}
	return power.Conditions(p.app).StillStalled(pods.Faults...)
}

// applyWorkload applies a child that makes pods, unless they would mount a stranger's data.
func (p *pass) applyWorkload(ctx context.Context, child client.Object, policy children.Policy) error {
	if p.foreignClaim != nil {
		return p.foreignClaim
	}
	return p.children.Apply(ctx, child, policy)
}

func (p *pass) holdTimeout() time.Duration {
	if sleep := p.app.Spec.Sleep; sleep != nil {
		return sleep.HoldTimeout.Or(defaultHoldTimeout)
	}
	return defaultHoldTimeout
}

func (p *pass) ref() *v1alpha1.ChildRef {
	return &v1alpha1.ChildRef{Namespace: p.app.Namespace, Name: p.app.Name}
}
