package application

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// scaleToDepth scales the workload to zero or back up, according to the verdict's depth.
func (p *pass) scaleToDepth(ctx context.Context, s *server, verdict power.Verdict) error {
	if s.missing != nil {
		return nil
	}
	status := &p.app.Status
	replicas := s.awakeReplicas
	if verdict.Depth == power.DepthOff && !p.scaleConflict() {
		replicas = 0
		// Store the replica count before scaling to zero, so that a crash in between cannot lose it.
		if s.work.Replicas > 0 && (status.ScaledDown == nil || s.scaledUpExternally || status.ScaledDown.Replicas != s.awakeReplicas) {
			record, err := p.scaledDown(ctx, s)
			if err != nil {
				return err
			}
			status.ScaledDown = record
			if err := p.checkpoint(ctx); err != nil {
				status.ScaledDown = p.Stored.Status.ScaledDown
				return err
			}
		}
	}
	if replicas > 0 {
		var err error
		s.awaited, err = p.beforeStart(ctx, s.work, s.pods)
		if err != nil {
			return err
		}
	}
	if replicas > 0 && s.work.Replicas == 0 && verdict.StartsAfter != "" {
		s.awaited = health.Waiting(v1alpha1.ReasonRollingOut, "waiting for %s to start", verdict.StartsAfter)
	}
	if s.awaited != nil {
		if p.app.Spec.WorkloadRef != nil {
			return nil
		}
		// Apply our own Deployment anyway, with no replicas, so that an earlier workload of another type is pruned.
		replicas = 0
	}
	work, err := p.scale(ctx, s, replicas)
	if err != nil {
		return err
	}
	s.work = work
	if replicas > 0 {
		status.ScaledDown = nil
	}
	if status.ScaledDown != nil {
		p.restoreState.ScaledObject = status.ScaledDown.ScaledObject
	} else if replicas == 0 {
		p.restoreState.ScaledObject = restore.Of(p.app).ScaledObject
	}
	return nil
}

// scaledDown describes the workload just before it is scaled to zero.
func (p *pass) scaledDown(ctx context.Context, s *server) (*v1alpha1.ScaledDown, error) {
	record := &v1alpha1.ScaledDown{
		Replicas:   s.awakeReplicas,
		Generation: s.work.Object.GetGeneration(),
		Time:       metav1.NewTime(p.Now).Rfc3339Copy(),
	}
	if p.app.Spec.WorkloadRef == nil {
		return record, nil
	}
	scaledObject, err := workloads.ScaledObjectOf(ctx, p.Client, s.work)
	record.Template = s.work.TemplateDigest()
	record.ScaledObject = cmp.Or(scaledObject, p.pausedScaledObject())
	return record, err
}

// scale sets the workload's replica count, and returns the workload as it then is.
func (p *pass) scale(ctx context.Context, s *server, replicas int32) (*workloads.Workload, error) {
	if p.app.Spec.WorkloadRef != nil {
		return s.work, p.scaleAdopted(ctx, s.work, replicas)
	}
	s.desired.Spec.Replicas = &replicas
	err := p.applyWorkload(ctx, s.desired, children.Policy{GiveBack: true})
	if err == nil {
		p.app.Status.DeploymentRef = p.ref()
		return workloads.OfDeployment(s.desired), nil
	}
	if s.live == nil {
		return nil, err
	}
	// The new spec could not be applied. The existing Deployment must still sleep and wake.
	p.Report.Add(err)
	err = p.Children.Patch(ctx, s.live, func() { s.live.Spec.Replicas = &replicas })
	return workloads.OfDeployment(s.live), err
}

// checkpoint writes status.scaledDown at once, without waiting for the status write at the end of the pass.
func (p *pass) checkpoint(ctx context.Context) error {
	next := p.Stored.DeepCopy()
	next.Status.ScaledDown = p.app.Status.ScaledDown
	next.Status.ScaleResets = p.app.Status.ScaleResets
	next.Status.ScaleResetBy = p.app.Status.ScaleResetBy
	next.Status.WorkloadType = p.app.Status.WorkloadType
	if err := p.Client.Status().Update(ctx, next, children.FieldOwner); err != nil {
		return err
	}
	p.Stored = next
	p.app.ObjectMeta = *next.ObjectMeta.DeepCopy()
	return nil
}

// awakeReplicas returns the replica count of a workload while it is awake. The count in the spec wins, unless it is
// unset, or it is not zero and an autoscaler manages the workload. The live count is used then or, at zero, the count
// from before the sleep.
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
