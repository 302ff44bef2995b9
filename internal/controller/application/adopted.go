package application

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// resetWindow is how soon after a scale to zero a reset of the replica count must come to be counted. A later one is more
// likely a person's.
const resetWindow = time.Hour

// observeAdopted reads the adopted workload that spec.workloadRef names, and counts it as a reset if something else
// has scaled it up.
func (p *pass) observeAdopted(ctx context.Context) (*server, error) {
	status := &p.app.Status
	if status.ObservedGeneration != p.app.Generation || status.SleepRequest != nil {
		status.ScaleResets = 0
	}
	work, missing, err := p.findAdopted(ctx)
	if err != nil {
		return nil, err
	}
	p.restoreState.Replicas = restore.Of(p.app).Replicas
	if missing != nil {
		return &server{work: &workloads.Workload{}, missing: missing, awakeReplicas: 1}, nil
	}
	p.Report.Add(checkService(p.app, work.Template))

	s := &server{work: work, awakeReplicas: p.adoptedReplicas(work)}
	p.restoreState.Replicas = 0
	if s.awakeReplicas > 1 {
		p.restoreState.Replicas = s.awakeReplicas
	}
	if down := status.ScaledDown; down != nil && work.Replicas > 0 && work.Object.GetGeneration() != down.Generation {
		s.scaledUpExternally = true
		status.ScaleResets++
		status.ScaleResetBy = work.ResetBy(down.Template)
		if p.Now.Sub(down.Time.Time) > resetWindow || status.ScaleResetBy == "" {
			status.ScaleResets = 0
		}
	}
	if down := status.ScaledDown; down != nil && down.Template != "" {
		s.deployed = down.Template != work.TemplateDigest()
	}
	if status.ScaleResets == 0 {
		status.ScaleResetBy = ""
	}
	return s, nil
}

// scaleAdopted scales an adopted workload, and keeps ScaleFinalizer on the Application while the workload is at zero.
// It leaves the workload alone once another tool has reset its scale too often.
func (p *pass) scaleAdopted(ctx context.Context, work *workloads.Workload, replicas int32) error {
	status := &p.app.Status
	if work.Replicas == 0 && replicas > 0 && !p.scaleConflict() {
		if status.ScaledDown != nil {
			// The workload stayed at zero for the whole sleep, so nothing is competing for its scale.
			status.ScaleResets = 0
		} else {
			// Something else scaled it to zero, which also counts as a reset.
			status.ScaleResets++
		}
	}
	if work.NeedsRelease() {
		// The scale comes first, because a client may be waiting for it.
		p.AfterStatus(func(ctx context.Context) error { return workloads.Release(ctx, p.Client, work) })
	}
	if replicas > 0 || p.scaleConflict() {
		if err := p.unpause(ctx); err != nil {
			return err
		}
	}
	if p.scaleConflict() {
		return p.setFinalizer(ctx, false)
	}
	// Add no finalizer during a bypass. The controller is about to be uninstalled, and could not remove it.
	if replicas == 0 && !p.bypass.On(ctx) {
		if err := p.setFinalizer(ctx, true); err != nil {
			return err
		}
		wasRunning := work.Replicas > 0
		if err := p.updateScale(ctx, work, 0); err != nil || !wasRunning {
			return err
		}
		return workloads.Pause(ctx, p.Client, p.app.Namespace, status.ScaledDown.ScaledObject)
	}
	if err := p.updateScale(ctx, work, replicas); err != nil {
		return err
	}
	return p.setFinalizer(ctx, false)
}

// unpause lets KEDA scale the adopted workload again, if it was paused for a sleep.
func (p *pass) unpause(ctx context.Context) error {
	return workloads.Unpause(ctx, p.Client, p.app.Namespace, p.pausedScaledObject())
}

// pausedScaledObject returns "" if there is none.
func (p *pass) pausedScaledObject() string {
	if down := p.app.Status.ScaledDown; down != nil {
		return down.ScaledObject
	}
	return restore.Of(p.app).ScaledObject
}

// adoptedReplicas returns the count that the workload has while it is awake.
func (p *pass) adoptedReplicas(work *workloads.Workload) int32 {
	// After a restore from a backup, only the restore state still has the count.
	restored := &v1alpha1.ScaledDown{Replicas: max(restore.Of(p.app).Replicas, 1)}
	return awakeReplicas(nil, false, work.Replicas, cmp.Or(p.app.Status.ScaledDown, restored))
}

// findAdopted returns the workload, or a problem if it does not exist or something else already scales it. If
// several Applications adopt the same workload, the oldest wins.
func (p *pass) findAdopted(ctx context.Context) (*workloads.Workload, *health.Problem, error) {
	kind, name := workloadOf(p.app)
	work, err := p.getAdopted(ctx)
	if apierrors.IsNotFound(err) {
		return nil, health.Stalled(v1alpha1.ReasonWorkloadNotFound,
			"there is no %s %s in this namespace; create it, or delete this Application",
			kind, name), nil
	}
	if err != nil {
		return nil, nil, health.Unobserved(kind+" "+name, err)
	}

	var others v1alpha1.ApplicationList
	err = p.Client.List(ctx, &others, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.app.Namespace),
		client.MatchingFields{workloadIndex: kube.Key(kind, name)})
	if err != nil {
		return nil, nil, health.Unobserved("Applications", err)
	}
	owner := work.Object.GetAnnotations()[v1alpha1.AnnotationOwner]
	at := slices.IndexFunc(others.Items, func(other v1alpha1.Application) bool {
		order := cmp.Or(other.CreationTimestamp.Compare(p.app.CreationTimestamp.Time), strings.Compare(other.Name, p.app.Name))
		return other.Spec.WorkloadRef != nil && order < 0
	})
	if at >= 0 {
		owner = kube.Key("Application", others.Items[at].Name)
	} else if children.HolderOf(work.Object) == "" {
		owner = ""
	}
	if record := work.Record(); record != nil {
		// The group lets go of it at once, and restores its count.
		owner = kube.Key("SleepGroup", record.Group)
	}
	if owner != "" {
		return nil, health.Stalled(v1alpha1.ReasonWorkloadTaken, "%s %s is already scaled by %s; delete one of the two",
			kind, name, owner), nil
	}
	return work, nil, nil
}

func (p *pass) getAdopted(ctx context.Context) (*workloads.Workload, error) {
	key := client.ObjectKey{Namespace: p.app.Namespace, Name: p.app.Spec.WorkloadRef.Name}
	if p.app.Spec.WorkloadRef.Kind == v1alpha1.WorkloadStatefulSet {
		var set appsv1.StatefulSet
		err := p.Client.Get(ctx, key, &set)
		return workloads.OfStatefulSet(&set), err
	}
	var deployment appsv1.Deployment
	err := p.Client.Get(ctx, key, &deployment)
	return workloads.OfDeployment(&deployment), err
}

// updateScale sets the replica count through the scale subresource, so that nothing else about the workload can
// change.
func (p *pass) updateScale(ctx context.Context, work *workloads.Workload, replicas int32) error {
	if work.Replicas == replicas {
		return nil
	}
	scale := &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       p.app.Namespace,
			Name:            work.Object.GetName(),
			ResourceVersion: work.Object.GetResourceVersion(),
		},
		Spec: autoscalingv1.ScaleSpec{Replicas: replicas},
	}
	err := p.Client.SubResource("scale").Update(ctx, work.Object, client.WithSubResourceBody(scale), children.FieldOwner)
	if err != nil {
		return fmt.Errorf("scaling %s: %w", kube.Key(workloadOf(p.app)), err)
	}
	work.Replicas = replicas
	work.Rollout = rollout.Status{}
	return nil
}

func (p *pass) setFinalizer(ctx context.Context, wanted bool) error {
	return p.Client.SetFinalizer(ctx, workloads.ScaleFinalizer, wanted, p.Stored, p.app)
}

// finalize scales an adopted workload back up when its Application is deleted, and then removes the finalizer.
func (p *pass) finalize(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.app, workloads.ScaleFinalizer) {
		return nil
	}
	if p.app.Spec.WorkloadRef != nil {
		work, err := p.getAdopted(ctx)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if err == nil {
			// If old pods are still terminating, the watch on pods triggers another pass once they are gone.
			if oldPods, err := p.beforeStart(ctx, work, nil); oldPods != nil || err != nil {
				return err
			}
			if err := p.unpause(ctx); err != nil {
				return err
			}
			if err := p.updateScale(ctx, work, p.adoptedReplicas(work)); client.IgnoreNotFound(err) != nil {
				return err
			}
			if err := workloads.Release(ctx, p.Client, work); err != nil {
				return err
			}
		}
	}
	return client.IgnoreNotFound(p.setFinalizer(ctx, false))
}

// scaleConflict reports whether Dormouse has stopped scaling the workload, because another tool keeps resetting it.
func (p *pass) scaleConflict() bool { return p.app.Status.ScaleResets >= workloads.MaxResets }

func (p *pass) scaleConflictProblem() *health.Problem {
	return health.Stalled(v1alpha1.ReasonScaleConflict,
		"something keeps resetting the scale of %s, so Dormouse has stopped changing it; %s; then run: dormouse sleep -n %s %s",
		kube.Key(workloadOf(p.app)), workloads.IgnoreRule(p.app.Status.ScaleResetBy, ""), p.app.Namespace, p.app.Name)
}
