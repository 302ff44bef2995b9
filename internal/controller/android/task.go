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
	// Image is Dormouse's own container image, for the helper container in a run's pod.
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

// taskDevice is the state of a task on one of its devices.
type taskDevice struct {
	status v1alpha1.TaskInstanceStatus
	// device is nil if spec.instances names a device that does not exist or is being deleted.
	device *v1alpha1.RedroidInstance
	// recorded is the last run in the stored status. jobs are the Jobs that exist, oldest first.
	recorded *v1alpha1.Run
	jobs     []*batchv1.Job
	// blocker says why no run can be queued for this device, or is nil.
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
	devices, err := p.findDevices(ctx)
	if err != nil {
		return err
	}
	for _, d := range devices {
		p.reconcileDevice(ctx, d)
	}
	if !p.invalid {
		p.Report.Add(p.Children.Prune(ctx, &batchv1.CronJobList{}, &batchv1.JobList{}))
	}
	p.queue(ctx, devices)
	p.describe(devices)
	p.Report.Add(p.saveRestoreState(ctx))
	p.AfterStatus(func(context.Context) error {
		p.recordResultEvents(devices)
		return nil
	})
	return nil
}

// findDevices returns the devices of spec.instances, in that order, and then those that spec.instanceSelector matches,
// sorted by name.
func (p *taskPass) findDevices(ctx context.Context) (devices []*taskDevice, err error) {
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
		devices = append(devices, &taskDevice{status: v1alpha1.TaskInstanceStatus{Name: name}, device: device})
	}
	for _, entry := range spec.Instances {
		device := &v1alpha1.RedroidInstance{}
		err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.task.Namespace, Name: entry.Name}, device, client.UnsafeDisableDeepCopy)
		if client.IgnoreNotFound(err) != nil {
			return nil, health.Unobserved("RedroidInstance "+entry.Name, err)
		}
		if err != nil {
			device = nil
		}
		add(entry.Name, device)
		delete(found, entry.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		add(name, found[name])
	}
	if len(devices) > v1alpha1.MaxTaskInstances {
		return nil, health.Stalled(v1alpha1.ReasonTooManyInstances,
			"it has %d devices, and the most is %d; narrow instanceSelector, and use several tasks",
			len(devices), v1alpha1.MaxTaskInstances)
	}
	return devices, p.findJobs(ctx, devices)
}

// findJobs fills in each device's stored status and its Jobs. The List waits for this process's own writes, or
// spec.parallelism could be exceeded.
func (p *taskPass) findJobs(ctx context.Context, devices []*taskDevice) error {
	var list batchv1.JobList
	err := p.Client.List(ctx, &list, client.InNamespace(p.task.Namespace), client.MatchingFields{v1alpha1.LabelTask: p.task.Name})
	if err != nil {
		return health.Unobserved("its Jobs", err)
	}
	slices.SortFunc(list.Items, func(a, b batchv1.Job) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	byDevice := map[string]*taskDevice{}
	for _, d := range devices {
		byDevice[d.status.Name] = d
	}
	for i := range list.Items {
		if d := byDevice[list.Items[i].Labels[v1alpha1.LabelTaskDevice]]; d != nil {
			d.jobs = append(d.jobs, &list.Items[i])
		}
	}
	restored := restore.Of(p.task)
	for _, d := range devices {
		d.recorded = restored.RunOf(p.task, JobName(p.task, d.status.Name))
		d.status.LastRun = d.recorded.DeepCopy()
	}
	for _, stored := range p.Stored.Status.Instances {
		if d := byDevice[stored.Name]; d != nil {
			d.status = *stored.DeepCopy()
			d.recorded = stored.LastRun
		}
	}
	return nil
}

// reconcileDevice applies the Job or CronJob for one device, and records the runs that have finished.
func (p *taskPass) reconcileDevice(ctx context.Context, d *taskDevice) {
	if d.device == nil {
		d.blocker = health.Stalled(v1alpha1.ReasonInstanceNotFound,
			"there is no RedroidInstance %s in this namespace; create it, or remove it from spec.instances",
			d.status.Name)
	} else if p.invalid {
		d.blocker = p.Report.Worst()
	}
	if p.task.Spec.Schedule == "" {
		p.Report.Add(p.reconcileOnce(ctx, d))
	} else {
		p.Report.Add(p.reconcileSchedule(ctx, d))
	}
}

// saveRestoreState saves the results of a task without a schedule, so that a restore from a backup does not run it again.
func (p *taskPass) saveRestoreState(ctx context.Context) error {
	var kept restore.State
	if p.task.Spec.Schedule == "" {
		for _, entry := range p.task.Status.Instances {
			kept.AddRun(entry.LastRun)
		}
	}
	return kept.Keep(ctx, p.Client, p.Stored, p.task)
}
