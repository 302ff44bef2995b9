package android

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// maxRunMessage keeps the status of a task with MaxTaskInstances devices within the API server's size limit.
const maxRunMessage = 300

// tally groups the names of a task's devices by the state of their runs.
type tally struct {
	running, waiting, succeeded, failed []string
	// firstWait and firstFailure are examples to show.
	firstWait, firstFailure string
}

// count fills in the per-device fields of the task's status, and returns their tally.
func (p *taskPass) count(devices []*taskDevice) (t tally) {
	status := &p.task.Status
	status.Instances = nil
	status.ActiveJobs = nil
	for _, d := range devices {
		d.status.Waiting = health.ClipTo(d.status.Waiting, maxRunMessage)
		entry := d.status
		status.Instances = append(status.Instances, entry)
		if entry.ActiveJob != "" {
			status.ActiveJobs = append(status.ActiveJobs, entry.ActiveJob)
		}
		if entry.Waiting != "" {
			t.waiting = append(t.waiting, entry.Name)
			t.firstWait = cmp.Or(t.firstWait, entry.Name+": "+entry.Waiting)
		} else if entry.ActiveJob != "" {
			t.running = append(t.running, entry.Name)
		}
		switch run := entry.LastRun; {
		case run == nil:
		case run.Result == v1alpha1.RunSucceeded:
			t.succeeded = append(t.succeeded, entry.Name)
			status.LastSuccessfulTime = later(status.LastSuccessfulTime, run.EndTime)
		default:
			run.Message = health.ClipTo(run.Message, maxRunMessage)
			t.failed = append(t.failed, entry.Name)
			t.firstFailure = cmp.Or(t.firstFailure, run.Message)
		}
	}
	return t
}

// describe sets the task's state and conditions.
func (p *taskPass) describe(devices []*taskDevice) {
	spec := &p.task.Spec
	status := &p.task.Status
	t := p.count(devices)
	once := spec.Schedule == ""
	active := len(status.ActiveJobs) > 0
	complete := once && len(devices) > 0 && len(t.succeeded) == len(devices)
	failure := ""
	if len(t.failed) > 0 {
		failure = fmt.Sprintf("it failed on %s: %s", health.Some(t.failed), t.firstFailure)
	}
	if len(devices) == 0 {
		p.Report.Add(health.Stalled(v1alpha1.ReasonInstanceNotFound,
			"no RedroidInstance of this namespace matches spec.instanceSelector; label one, or correct it"))
	}
	if once && !active && failure != "" {
		p.Report.Add(health.Stalled(v1alpha1.ReasonJobFailed, "%s; see why with: dormouse task logs -n %s %s",
			failure, p.task.Namespace, p.task.Name))
	}

	reason := v1alpha1.ReasonScheduled
	switch {
	case len(t.running) > 0:
		status.State = v1alpha1.StateRunning
		status.Why = "running on " + health.Some(t.running)
	case spec.Suspend && !complete && (once || !active):
		status.State = v1alpha1.StateStopped
		status.Why = "suspended in its spec"
		reason = v1alpha1.ReasonSuspended
	case active:
		status.State = v1alpha1.StateStarting
		status.Why = t.firstWait
	case complete:
		status.State = v1alpha1.StateCompleted
		status.Why = "it succeeded on " + health.Count(len(devices), "device")
		reason = v1alpha1.ReasonJobComplete
	case once:
		status.State = v1alpha1.StateStarting
		status.Why = "its Jobs are being made"
	default:
		status.State = v1alpha1.StateScheduled
		status.Why = "runs at " + spec.Schedule
		if failure != "" {
			status.Why += "; last time " + failure
		}
	}
	if once && reason == v1alpha1.ReasonScheduled {
		p.Report.Add(health.Waiting(v1alpha1.ReasonJobRunning, "%s", status.Why))
	}
	conditions := p.Conditions()
	problem := p.Report.Worst()
	conditions.SetReady(problem, reason, status.Why)
	if problem != nil && problem.Stalled {
		status.Why = problem.Message
		if len(t.running) == 0 {
			status.State = v1alpha1.StateFailed
		}
	}
	status.Why = health.Clip(status.Why)

	set := func(conditionType string, value bool, trueReason, falseReason, message string) {
		if value {
			conditions.Set(conditionType, true, trueReason, message)
		} else {
			conditions.Set(conditionType, false, falseReason, message)
		}
	}
	set(v1alpha1.ConditionActive, active, v1alpha1.ReasonJobsActive, v1alpha1.ReasonNoActiveJobs, "")
	set(v1alpha1.ConditionComplete, complete, v1alpha1.ReasonAllJobsSucceeded, v1alpha1.ReasonNotComplete, "")
	set(v1alpha1.ConditionFailed, failure != "", v1alpha1.ReasonJobsFailed, v1alpha1.ReasonNoFailedJobs, failure)
}

// recordResultEvents records an event for each run whose end has just been stored.
func (p *taskPass) recordResultEvents(devices []*taskDevice) {
	for _, d := range devices {
		switch run := d.status.LastRun; {
		case run == nil || d.recorded != nil && d.recorded.JobName == run.JobName:
		case run.Result == v1alpha1.RunSucceeded:
			p.Event(corev1.EventTypeNormal, v1alpha1.ReasonJobComplete, "it succeeded on "+d.status.Name)
		default:
			p.Event(corev1.EventTypeWarning, v1alpha1.ReasonJobFailed, "it failed on "+d.status.Name+": "+run.Message)
		}
	}
}
