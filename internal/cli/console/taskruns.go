package console

import (
	"context"
	"errors"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

const shownRuns = 200

// taskRun is one run of one task on one device.
type taskRun struct {
	*v1alpha1.Run
	Task   string `json:"task"`
	Device string `json:"device"`
}

// taskRuns returns the runs of a task, or the runs on a device, newest first. It merges two sources: the Jobs that
// still exist, and each task's status, which keeps the latest run even after its Job is deleted.
func (c *caller) taskRuns(ctx context.Context, object v1alpha1.Object) (runs []taskRun, err error) {
	var tasks v1alpha1.RedroidTaskList
	here := client.InNamespace(object.GetNamespace())
	label := v1alpha1.LabelTask
	switch object := object.(type) {
	case *v1alpha1.RedroidInstance:
		label = v1alpha1.LabelTaskDevice
		err = c.Cluster.List(ctx, &tasks, here)
	case *v1alpha1.RedroidTask:
		tasks.Items = []v1alpha1.RedroidTask{*object}
	default:
		return nil, nil
	}
	recorded := map[string]bool{}
	for _, task := range tasks.Items {
		for _, entry := range task.Status.Instances {
			if entry.LastRun != nil && (label == v1alpha1.LabelTask || entry.Name == object.GetName()) {
				runs = append(runs, taskRun{entry.LastRun, task.Name, entry.Name})
				recorded[entry.LastRun.JobName] = true
			}
		}
	}
	var list batchv1.JobList
	jobsErr := c.Cluster.List(ctx, &list, here, client.MatchingLabels{label: object.GetName()})
	for _, job := range list.Items {
		if !recorded[job.Name] {
			runs = append(runs, taskRun{jobs.RunOf(&job), job.Labels[v1alpha1.LabelTask], job.Labels[v1alpha1.LabelTaskDevice]})
		}
	}
	slices.SortStableFunc(runs, func(a, b taskRun) int { return b.StartTime.Compare(a.StartTime.Time) })
	// If one of the two lists failed, still return the runs from the other.
	return runs[:min(len(runs), shownRuns)], errors.Join(err, jobsErr)
}
