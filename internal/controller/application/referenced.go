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
)

const (
	// ScaleFinalizer is on an Application only while it holds another's workload at zero.
	ScaleFinalizer = "dormouse.dev/restore-scale"

	// A scale that is reset maxScaleResets times in a row, each within resetWindow, is
	// being defended by something. A reset that comes later is more likely a new release.
	maxScaleResets = 3
	resetWindow    = time.Hour
)

func (p *pass) observeReferenced(ctx context.Context) (*server, error) {
	status := &p.app.Status
	if status.ObservedGeneration != p.app.Generation || status.SleepRequest != nil {
		status.ScaleResets = 0
	}
	work, missing, err := p.findReferenced(ctx)
	if err != nil {
		return nil, err
	}
	p.restoreState.Replicas = restore.Of(p.app).Replicas
	if missing != nil {
		return &server{work: &workload{}, missing: missing, awakeReplicas: 1}, nil
	}
	p.Report.Add(checkService(p.app, work.template))

	s := &server{work: work, awakeReplicas: p.referencedReplicas(work)}
	p.restoreState.Replicas = 0
	if s.awakeReplicas > 1 {
		p.restoreState.Replicas = s.awakeReplicas
	}
	if down := status.ScaledDown; down != nil && work.replicas > 0 && work.object.GetGeneration() != down.Generation {
		s.revived = true
		status.ScaleResets++
		if p.Now.Sub(down.Time.Time) > resetWindow {
			status.ScaleResets = 0
		}
	}
	s.scale = func(ctx context.Context, replicas int32) (*workload, error) {
		if work.replicas == 0 && replicas > 0 && !p.scaleConflict() {
			// Ending a sleep of ours shows that all is well. Any other zero is a reset too.
			status.ScaleResets++
			if status.ScaledDown != nil {
				status.ScaleResets = 0
			}
		}
		if p.scaleConflict() {
			return work, p.setFinalizer(ctx, false)
		}
		// With the controller about to be uninstalled, nobody would be left to remove the finalizer.
		if replicas == 0 && !p.bypass.On(ctx) {
			if err := p.setFinalizer(ctx, true); err != nil {
				return nil, err
			}
			return work, p.scaleReferenced(ctx, work, 0)
		}
		if err := p.scaleReferenced(ctx, work, replicas); err != nil {
			return nil, err
		}
		return work, p.setFinalizer(ctx, false)
	}
	return s, nil
}

// referencedReplicas returns the count that the workload has while it is awake.
func (p *pass) referencedReplicas(work *workload) int32 {
	return awakeReplicas(
		nil,
		false,
		work.replicas,
		cmp.Or(p.app.Status.ScaledDown, &v1alpha1.ScaledDown{Replicas: max(restore.Of(p.app).Replicas, 1)}),
	)
}

// findReferenced returns the workload, or why it is not this Application's to scale.
func (p *pass) findReferenced(ctx context.Context) (*workload, *health.Problem, error) {
	kind, name := workloadOf(p.app)
	work, err := p.getReferenced(ctx)
	if apierrors.IsNotFound(err) {
		return nil, health.Stalled(v1alpha1.ReasonWorkloadNotFound,
			"there is no %s %s in this namespace; create it, or delete this Application",
			kind, name), nil
	}
	if err != nil {
		return nil, nil, health.Unobserved(kind+" "+name, err)
	}

	var rivals v1alpha1.ApplicationList
	err = p.Client.List(ctx, &rivals, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(p.app.Namespace),
		client.MatchingFields{workloadIndex: kube.Key(kind, name)})
	if err != nil {
		return nil, nil, health.Unobserved("Applications", err)
	}
	holder := work.object.GetAnnotations()[v1alpha1.AnnotationOwner]
	at := slices.IndexFunc(rivals.Items, func(rival v1alpha1.Application) bool {
		order := cmp.Or(rival.CreationTimestamp.Compare(p.app.CreationTimestamp.Time), strings.Compare(rival.Name, p.app.Name))
		return rival.Spec.WorkloadRef != nil && order < 0
	})
	if at >= 0 {
		holder = kube.Key("Application", rivals.Items[at].Name)
	} else if children.HolderOf(work.object) == "" {
		holder = ""
	}
	if holder != "" {
		return nil, health.Stalled(v1alpha1.ReasonWorkloadTaken, "%s %s is already scaled by %s; delete one of the two",
			kind, name, holder), nil
	}
	return work, nil, nil
}

func (p *pass) getReferenced(ctx context.Context) (*workload, error) {
	key := client.ObjectKey{Namespace: p.app.Namespace, Name: p.app.Spec.WorkloadRef.Name}
	if p.app.Spec.WorkloadRef.Kind == v1alpha1.WorkloadStatefulSet {
		var set appsv1.StatefulSet
		err := p.Client.Get(ctx, key, &set)
		return statefulSetWorkload(&set), err
	}
	var deployment appsv1.Deployment
	err := p.Client.Get(ctx, key, &deployment)
	return deploymentWorkload(&deployment), err
}

// scaleReferenced goes through the scale subresource, which can change nothing else.
func (p *pass) scaleReferenced(ctx context.Context, work *workload, replicas int32) error {
	if work.replicas == replicas {
		return nil
	}
	scale := &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       p.app.Namespace,
			Name:            work.object.GetName(),
			ResourceVersion: work.object.GetResourceVersion(),
		},
		Spec: autoscalingv1.ScaleSpec{Replicas: replicas},
	}
	err := p.Client.SubResource("scale").Update(ctx, work.object, client.WithSubResourceBody(scale), children.FieldOwner)
	if err != nil {
		return fmt.Errorf("scaling %s: %w", kube.Key(workloadOf(p.app)), err)
	}
	work.replicas = replicas
	work.rollout = rollout.Status{}
	return nil
}

func (p *pass) setFinalizer(ctx context.Context, wanted bool) error {
	return p.Client.SetFinalizer(ctx, ScaleFinalizer, wanted, p.Stored, p.app)
}

// handBack leaves a referenced workload running when its Application is deleted.
func (p *pass) handBack(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.app, ScaleFinalizer) {
		return nil
	}
	if p.app.Spec.WorkloadRef != nil {
		work, err := p.getReferenced(ctx)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if err == nil {
			// The end of the old pods brings another pass.
			if oldPods, err := p.beforeStart(ctx, work, nil); oldPods != nil || err != nil {
				return err
			}
			if err := p.scaleReferenced(ctx, work, p.referencedReplicas(work)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return client.IgnoreNotFound(p.setFinalizer(ctx, false))
}

func (p *pass) scaleConflict() bool { return p.app.Status.ScaleResets >= maxScaleResets }

func (p *pass) scaleConflictProblem() *health.Problem {
	return health.Stalled(v1alpha1.ReasonScaleConflict,
		"something keeps resetting the scale of %s, so Dormouse has stopped changing it; "+
			"have that tool ignore spec.replicas, then run: dormouse sleep -n %s %s",
		kube.Key(workloadOf(p.app)), p.app.Namespace, p.app.Name)
}
