package android

import (
	"cmp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
)

// A task's Job is born suspended. The task queues it once its parallelism allows, and the device starts it once
// it is the Job's turn and Android has booted. The device derives its holds from the Jobs that are queued for
// it, so a hold ends with its Job however that ends, and nothing needs a finalizer or a memory.

const (
	// labelNeed is on a Job, and says what it needs of its device.
	labelNeed = "dormouse.dev/need"
	// annotationQueued says when a Job joined its device's queue.
	annotationQueued = "dormouse.dev/queued"
	// taskActor starts the actor of each hold that a task has.
	taskActor = "task/"
)

// need is what a run needs of its device.
type need string

const (
	// needUse wakes it from sleep, and needWake also from suspension.
	needUse  need = "use"
	needWake need = "wake"
	// needPrivate and needData stop it, and take its data: with an Android, or without.
	needPrivate need = "private"
	needData    need = "data"
)

func needOf(spec *v1alpha1.RedroidTaskSpec) need {
	switch {
	case spec.WakeInstance:
		return needWake
	case !spec.SuspendInstance:
		return needUse
	case spec.Android == v1alpha1.AndroidNone:
		return needData
	}
	return needPrivate
}

func (n need) exclusive() bool { return n == needPrivate || n == needData }

// turn is one run at its device.
type turn struct {
	job     *batchv1.Job
	task    string
	need    need
	queued  time.Time
	started bool
	// waiting is empty for a run whose turn it is.
	waiting string
}

func turnOf(job *batchv1.Job) turn {
	queued, _ := time.Parse(time.RFC3339Nano, job.Annotations[annotationQueued])
	return turn{
		job:     job,
		task:    job.Labels[v1alpha1.LabelTask],
		need:    need(job.Labels[labelNeed]),
		queued:  queued,
		started: !ptr.Deref(job.Spec.Suspend, false),
	}
}

func isTaskHold(hold v1alpha1.Override) bool { return strings.HasPrefix(hold.Actor, taskActor) }

func withoutTasks(holds []v1alpha1.Override) []v1alpha1.Override {
	return slices.DeleteFunc(slices.Clone(holds), isTaskHold)
}

// obstacle says what people have done that keeps device from meeting a need, or returns "".
func obstacle(device *v1alpha1.RedroidInstance, needed need, now time.Time) string {
	decision := power.Decide(power.Inputs{Now: now, Spec: v1alpha1.PowerSpec{Suspend: device.Spec.Suspend}, Status: v1alpha1.PowerStatus{
		Woken: withoutTasks(device.Status.Woken), Suspended: withoutTasks(device.Status.Suspended),
	}})
	switch {
	case device.Status.ResetRequest != nil:
		return "the device is being reset"
	case needed.exclusive() && decision.Reason == v1alpha1.ReasonWoken:
		return "the device is " + decision.Message + "; end that with dormouse resume"
	case needed == needUse && decision.Mode == power.Stopped:
		return "the device is " + decision.Message + "; resume it, or set wakeInstance"
	}
	return ""
}

// takeTurns sorts turns, and says of each that must wait why. Runs that use the device share it, one that takes
// its data has it alone, and none overtakes an earlier one, unless that has an obstacle of its own.
func takeTurns(turns []turn, obstacleTo func(turn) string) {
	slices.SortFunc(turns, func(a, b turn) int {
		return cmp.Or(a.queued.Compare(b.queued), strings.Compare(a.job.Name, b.job.Name))
	})
	ahead := slices.DeleteFunc(slices.Clone(turns), func(t turn) bool { return !t.started })
	for i := range turns {
		t := &turns[i]
		if t.started {
			continue
		}
		t.waiting = obstacleTo(*t)
		if t.waiting != "" {
			continue
		}
		if at := slices.IndexFunc(ahead, func(other turn) bool { return other.need.exclusive() || t.need.exclusive() }); at >= 0 {
			t.waiting = "it is the turn of the task " + ahead[at].task
		}
		ahead = append(ahead, *t)
	}
}
