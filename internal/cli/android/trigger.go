package android

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/controller/android"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func taskTriggerCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "trigger NAME",
		Short:   "Run a task now: ahead of its schedule or, if it has none, once more",
		Example: "  dormouse task trigger nightly --wait",
	}
	devices := cmd.Flags().StringSlice("instance", nil, "run a scheduled task only on this device")
	waits := cmd.Flags().Bool("wait", false, "wait for the runs to end, and fail if any does")
	timeout := cmd.Flags().Duration("timeout", 2*time.Hour, "how long to wait")
	return oneTaskCommand(s, cmd, func(ctx context.Context, c *command.Cluster, task *v1alpha1.RedroidTask) error {
		entries, err := entriesOf(task, *devices)
		if err != nil {
			return err
		}
		trigger := runFromCronJobs
		switch {
		case len(entries) == 0:
			return fmt.Errorf("task/%s has no devices: %s", task.Name, health.Plain(cmp.Or(task.Status.Why, command.NotSeen)))
		case task.Spec.Schedule == "" && len(*devices) > 0:
			return errors.New("a task with no schedule runs again on all of its devices; leave out --instance")
		case task.Spec.Schedule == "":
			trigger = runAgain
		}
		jobs, err := trigger(ctx, c, task, entries)
		for _, job := range jobs {
			fmt.Fprintln(s.Out, "job/"+job)
		}
		if err != nil || !*waits {
			return err
		}
		return awaitRuns(ctx, s, c, task, jobs, *timeout)
	})
}

// runFromCronJobs creates a Job from each device's CronJob, as kubectl create job --from does. The Job then queues for its
// device like a scheduled one.
func runFromCronJobs(
	ctx context.Context,
	c *command.Cluster,
	task *v1alpha1.RedroidTask,
	entries []v1alpha1.TaskInstanceStatus,
) (jobs []string, err error) {
	for _, entry := range entries {
		if entry.CronJobName == "" {
			err = errors.Join(err, fmt.Errorf("%s has no CronJob: %s", entry.Name, health.Plain(task.Status.Why)))
			continue
		}
		var cronJob batchv1.CronJob
		if err := c.Get(ctx, client.ObjectKey{Namespace: task.Namespace, Name: entry.CronJobName}, &cronJob); err != nil {
			return jobs, err
		}
		job := &batchv1.Job{ObjectMeta: cronJob.Spec.JobTemplate.ObjectMeta, Spec: cronJob.Spec.JobTemplate.Spec}
		job.Namespace = task.Namespace
		job.GenerateName = cronJob.Name + "-now-"
		job.Annotations = labels.Merge(job.Annotations, labels.Set{"cronjob.kubernetes.io/instantiate": "manual"})
		job.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "batch/v1", Kind: "CronJob", Name: cronJob.Name, UID: cronJob.UID, Controller: new(true)},
		}
		if err := c.Create(ctx, job); err != nil {
			return jobs, err
		}
		jobs = append(jobs, job.Name)
	}
	return jobs, err
}

// runAgain reruns a task that has no schedule by changing its run annotation, and returns the names that the new Jobs
// will have.
func runAgain(
	ctx context.Context,
	c *command.Cluster,
	task *v1alpha1.RedroidTask,
	entries []v1alpha1.TaskInstanceStatus,
) (jobs []string, err error) {
	if len(task.Status.ActiveJobs) > 0 {
		return nil, fmt.Errorf("task/%s has not finished its last run: %s", task.Name, health.Plain(task.Status.Why))
	}
	before := task.DeepCopy()
	metav1.SetMetaDataAnnotation(&task.ObjectMeta, v1alpha1.AnnotationRun, time.Now().UTC().Format(time.RFC3339Nano))
	if err := c.Patch(ctx, task, client.MergeFrom(before)); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		jobs = append(jobs, android.JobName(task, entry.Name))
	}
	return jobs, nil
}

func awaitRuns(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	task *v1alpha1.RedroidTask,
	jobs []string,
	timeout time.Duration,
) error {
	var failed []string
	err := s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		var now v1alpha1.RedroidTask
		if err := c.Get(ctx, client.ObjectKeyFromObject(task), &now); err != nil {
			return "", err
		}
		for _, entry := range now.Status.Instances {
			if run := entry.LastRun; run != nil && slices.Contains(jobs, run.JobName) {
				jobs = slices.DeleteFunc(jobs, func(job string) bool { return job == run.JobName })
				fmt.Fprintf(s.Out, "%s: %s\n", entry.Name, run.Result)
				if run.Result != v1alpha1.RunSucceeded {
					failed = append(failed, entry.Name+" ("+health.Plain(run.Message)+")")
				}
			}
		}
		if len(jobs) == 0 {
			return "", nil
		}
		return fmt.Sprintf("%s to go; %s", health.Count(len(jobs), "run"), now.Status.Why), nil
	})
	if err != nil || len(failed) == 0 {
		return err
	}
	return fmt.Errorf("it failed on %s; see why with: dormouse task logs %s", health.Some(failed), task.Name)
}
