// Package app reconciles Applications.
package app

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/children"
	"dormouse.dev/dormouse/internal/health"
	"dormouse.dev/dormouse/internal/power"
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
	// foreignClaim is set if the claim that the pods would mount by name is not known to be ours.
	foreignClaim error
	// doomedClaim is deleted once the edit that dropped it has been applied without fault.
	doomedClaim *corev1.PersistentVolumeClaim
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
		p.describe(found)
	} else {
		p.describeUnknown()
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
	if problem != nil && (problem.Stalled || found.outcome.State == v1alpha1.StateStarting) {
		found.outcome.Why = problem.Message
		if problem.Stalled && found.outcome.State == v1alpha1.StateStarting {
			found.outcome.State = v1alpha1.StateFailed
		}
	}
	power.Describe(p.app, found.verdict, found.outcome, p.now)

	conditions := power.Conditions(p.app)
	conditions.SetReady(problem, found.reason, strings.Join(append([]string{found.message}, p.notes...), "; "))
	if problem != nil && (problem.Stalled || problem.Reason == v1alpha1.ReasonObservationError) {
		found.progressing, found.progressReason = false, problem.Reason
	}
	conditions.Set(v1alpha1.ConditionProgressing, found.progressing, found.progressReason, "")
}

// describeUnknown reports a pass that ended early, and leaves the state as it was last seen.
func (p *pass) describeUnknown() {
	problem := p.report.Worst()
	if problem == nil {
		return
	}
	conditions := power.Conditions(p.app)
	conditions.SetReady(problem, "", "")
	conditions.Set(v1alpha1.ConditionProgressing, false, problem.Reason, "")
	if p.app.Status.State == "" {
		p.app.Status.State, p.app.Status.Why = v1alpha1.StateFailed, health.Clip(problem.Message)
	}
}

// stillStalled returns the problem that an earlier pass found in this same spec, if it has one of reasons.
func (p *pass) stillStalled(reasons ...string) *health.Problem {
	stalled := meta.FindStatusCondition(p.app.Status.Conditions, v1alpha1.ConditionStalled)
	if stalled == nil || stalled.ObservedGeneration != p.app.Generation || !slices.Contains(reasons, stalled.Reason) {
		return nil
	}
	return &health.Problem{Reason: stalled.Reason, Message: stalled.Message, Stalled: true}
}

// failureBeforeSleep returns what was wrong when it last ran, since sleep mends nothing.
// A referenced workload may have been mended with no change to this spec.
func (p *pass) failureBeforeSleep() *health.Problem {
	if p.app.Spec.WorkloadRef != nil {
		return nil
	}
	return p.stillStalled(v1alpha1.ReasonImageUnavailable, v1alpha1.ReasonContainerConfig, v1alpha1.ReasonCrashLoop, v1alpha1.ReasonPortNotListening, v1alpha1.ReasonProbeFailing)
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
