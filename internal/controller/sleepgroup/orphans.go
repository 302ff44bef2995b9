package sleepgroup

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// orphanRecheck is how often the workloads of a lost group are looked at while they start.
const orphanRecheck = time.Second

// orphanReconciler starts the workloads that a group put to sleep, if that group no longer exists. That happens after a restore
// without it, or if its finalizer was removed by hand. A request names the group.
type orphanReconciler struct {
	*Reconciler
	// noticed maps each such group's key to when its workloads began to start.
	noticed sync.Map
}

// Reconcile implements reconcile.Reconciler.
func (r *orphanReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	// The cache may not have a new group yet, so only the API server can say that there is none.
	for _, from := range []client.Reader{r.Client, r.Client.Live} {
		if err := from.Get(ctx, request.NamespacedName, &v1alpha1.SleepGroup{}); !apierrors.IsNotFound(err) {
			r.noticed.Delete(request)
			return ctrl.Result{}, err
		}
	}
	contents, err := Read(ctx, r.Client, request.Namespace)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !slices.ContainsFunc(contents.Workloads, func(work *workloads.Workload) bool {
		return work.Record() != nil && work.Record().Group == request.Name
	}) {
		r.noticed.Delete(request)
		return ctrl.Result{}, nil
	}

	now := r.Clock.Now()
	noticed, _ := r.noticed.LoadOrStore(request, now)
	group := standIn(request.NamespacedName, contents, noticed.(time.Time))
	p := r.newPass(&basePass{Object: group, Stored: group, Now: now, Client: r.Client})
	p.leaving = true
	if err := p.observeMembers(ctx); err != nil {
		return ctrl.Result{}, err
	}
	for _, stray := range p.plan.strays {
		p.Report.Add(p.wakeStray(ctx, stray))
	}
	p.start(ctx, nil)
	p.release(ctx)
	return ctrl.Result{RequeueAfter: orphanRecheck}, p.Report.Failure()
}

// standIn returns a group that takes the place of a lost one, and has every workload of its namespace that it could have had.
func standIn(key client.ObjectKey, contents *Contents, created time.Time) *v1alpha1.SleepGroup {
	group := &v1alpha1.SleepGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, CreationTimestamp: metav1.NewTime(created)},
		Spec:       v1alpha1.SleepGroupSpec{CronJobs: v1alpha1.CronJobsSuspend},
	}
	for _, work := range contents.Workloads {
		group.Spec.DeleteEmptyDirData = append(group.Spec.DeleteEmptyDirData, v1alpha1.WorkloadName(work.Key()))
	}
	return group
}
