package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

const shownRuns = 200

func (c *Console) screenshot(request *http.Request) ([]byte, error) {
	device, err := objectAs[*v1alpha1.RedroidInstance](c, request, "has no screen")
	if err != nil {
		return nil, err
	}
	// The reason why a tunnel or a wake failed is written only to Progress. The page's user cannot see the terminal, so
	// capture it and add it to the error.
	cluster, said := *c.Cluster, &remarks{}
	cluster.Progress = said
	picture, err := cluster.Screenshot(request.Context(), device)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, said)
	}
	return picture, nil
}

// remarks is a writer that keeps the beginning of what is written to it. It is safe for concurrent use.
type remarks struct {
	mu   sync.Mutex
	text string
}

func (r *remarks) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text = health.Clip(r.text + string(data))
	return len(data), nil
}

func (r *remarks) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text
}

// taskRun is one run of one task on one device.
type taskRun struct {
	*v1alpha1.Run
	Task   string `json:"task"`
	Device string `json:"device"`
}

// taskRuns returns the runs of a task, or the runs on a device, newest first. It merges two sources: the Jobs that
// still exist, and each task's status, which keeps the latest run even after its Job is deleted.
func (c *Console) taskRuns(ctx context.Context, object v1alpha1.Object) (runs []taskRun, err error) {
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
	err = errors.Join(err, c.Cluster.List(ctx, &list, here, client.MatchingLabels{label: object.GetName()}))
	for _, job := range list.Items {
		if !recorded[job.Name] {
			runs = append(runs, taskRun{jobs.RunOf(&job), job.Labels[v1alpha1.LabelTask], job.Labels[v1alpha1.LabelTaskDevice]})
		}
	}
	slices.SortStableFunc(runs, func(a, b taskRun) int { return b.StartTime.Compare(a.StartTime.Time) })
	return runs[:min(len(runs), shownRuns)], err
}
