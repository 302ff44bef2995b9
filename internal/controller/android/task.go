package android

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// configRecheck is the wait for a ConfigMap that is missing. It is often applied a moment after its task.
const configRecheck = 5 * time.Second

// TaskReconciler reconciles RedroidTasks.
type TaskReconciler struct {
	*driver.Driver
	// Image is Dormouse's own, for the helper in a run's pod.
	Image string
}

type baseTaskPass = driver.Pass[*v1alpha1.RedroidTask]

// taskPass is one reconcile of one task.
type taskPass struct {
	*TaskReconciler
	*baseTaskPass
	task       *v1alpha1.RedroidTask
	configMaps map[string]configKeys
	// invalid is set if nothing can be built from the spec. What exists is then left as it is.
	invalid bool
}

// member is the task on one device.
type member struct {
	status v1alpha1.TaskInstanceStatus
	// device is nil if it is named and does not exist.
	device *v1alpha1.RedroidInstance
	// recorded is the last run that the stored status has, and jobs are those that exist, oldest first.
	recorded *v1alpha1.Run
	jobs     []*batchv1.Job
	// blocker keeps its runs from being queued.
	blocker error
}

func (r *TaskReconciler) kind() driver.Kind[*v1alpha1.RedroidTask] {
	return driver.Kind[*v1alpha1.RedroidTask]{Check: CheckTask, Reconcile: r.reconcile}
}

// reconcile gives each device its Job or CronJob, records the runs that have ended,
// and queues at their devices as many of the others as the task's parallelism allows.
func (r *TaskReconciler) reconcile(ctx context.Context, base *baseTaskPass) error {
	p := &taskPass{TaskReconciler: r, baseTaskPass: base, task: base.Object, configMaps: map[string]configKeys{}}
	// So far the report has only what CheckTask has found.
	p.invalid = p.Report.Worst() != nil
	members, err := p.members(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		p.follow(ctx, m)
	}
	if !p.invalid {
		p.Report.Add(p.Children.Prune(ctx, &batchv1.CronJobList{}, &batchv1.JobList{}))
	}
	p.queue(ctx, members)
	p.describe(members)
	p.Report.Add(p.remember(ctx))
	p.AfterStatus(func(context.Context) error {
		p.announceResults(members)
		return nil
	})
	return nil
}

// members returns the devices that are named, in that order, and then those that are selected, by name.
func (p *taskPass) members(ctx context.Context) (members []*member, err error) {
	spec := &p.task.Spec
	here := client.InNamespace(p.task.Namespace)
	found := map[string]*v1alpha1.RedroidInstance{}
	if spec.InstanceSelector != nil {
		selector, err := metav1.LabelSelectorAsSelector(spec.InstanceSelector)
		if err != nil {
			return nil, p.Report.Worst()
		}
		var selected v1alpha1.RedroidInstanceList
		err = p.Client.List(
			ctx,
			&selected,
			kube.Unsynced,
			client.UnsafeDisableDeepCopy,
			here,
			client.MatchingLabelsSelector{Selector: selector},
		)
		if err != nil {
			return nil, health.Unobserved("RedroidInstances", err)
		}
		for i := range selected.Items {
			found[selected.Items[i].Name] = &selected.Items[i]
		}
	}
	add := func(name string, device *v1alpha1.RedroidInstance) {
		if device != nil && device.DeletionTimestamp != nil {
			device = nil
		}
		members = append(members, &member{status: v1alpha1.TaskInstanceStatus{Name: name}, device: device})
	}
	for _, entry := range spec.Instances {
		device := &v1alpha1.RedroidInstance{}
		err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.task.Namespace, Name: entry.Name}, device, client.UnsafeDisableDeepCopy)
		if client.IgnoreNotFound(err) != nil {
			return nil, health.Unobserved("RedroidInstance "+entry.Name, err)
		} else if err != nil {
			device = nil
		}
		add(entry.Name, device)
		delete(found, entry.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		add(name, found[name])
	}
	if len(members) > v1alpha1.MaxTaskInstances {
		return nil, health.Stalled(v1alpha1.ReasonTooManyInstances,
			"it has %d devices, and the most is %d; narrow instanceSelector, and use several tasks",
			len(members), v1alpha1.MaxTaskInstances)
	}
	return members, p.findJobs(ctx, members)
}

// findJobs gives each member its stored record and its Jobs. It waits for this process's own writes, or parallelism could be passed.
func (p *taskPass) findJobs(ctx context.Context, members []*member) error {
	var list batchv1.JobList
	err := p.Client.List(ctx, &list, client.InNamespace(p.task.Namespace), client.MatchingFields{v1alpha1.LabelTask: p.task.Name})
	if err != nil {
		return health.Unobserved("its Jobs", err)
	}
	slices.SortFunc(list.Items, func(a, b batchv1.Job) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	byDevice := map[string]*member{}
	for _, m := range members {
		byDevice[m.status.Name] = m
	}
	for i := range list.Items {
		if m := byDevice[list.Items[i].Labels[v1alpha1.LabelTaskDevice]]; m != nil {
			m.jobs = append(m.jobs, &list.Items[i])
		}
	}
	recalled := restore.Of(p.task)
	for _, m := range members {
		m.recorded = recalled.RunOf(p.task, JobName(p.task, m.status.Name))
		m.status.LastRun = m.recorded.DeepCopy()
	}
	for _, stored := range p.Stored.Status.Instances {
		if m := byDevice[stored.Name]; m != nil {
			m.status = *stored.DeepCopy()
			m.recorded = stored.LastRun
		}
	}
	return nil
}

// follow applies one device's child, and records what has ended.
func (p *taskPass) follow(ctx context.Context, m *member) {
	if m.device == nil {
		m.blocker = health.Stalled(v1alpha1.ReasonInstanceNotFound,
			"there is no RedroidInstance %s in this namespace; create it, or remove it from spec.instances",
			m.status.Name)
	} else if p.invalid {
		m.blocker = p.Report.Worst()
	}
	follow := p.followOnce
	if p.task.Spec.Schedule != "" {
		follow = p.followSchedule
	}
	p.Report.Add(follow(ctx, m))
}

// remember keeps the runs that are never to be repeated.
func (p *taskPass) remember(ctx context.Context) error {
	var kept restore.State
	if p.task.Spec.Schedule == "" {
		for _, entry := range p.task.Status.Instances {
			kept.AddRun(entry.LastRun)
		}
	}
	return kept.Keep(ctx, p.Client, p.Stored, p.task)
}
