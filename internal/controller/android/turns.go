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

// A task creates its Jobs suspended. The task's controller queues a Job once spec.parallelism allows. The device's
// controller starts it once it is the Job's turn and Android has booted.
//
// The device derives its overrides from the Jobs that are queued for it. An override therefore ends with its Job,
// however the Job ends, and no finalizer or extra state is needed.

const (
	// labelNeed is on a Job, and says what it needs of its device.
	labelNeed = "dormouse.dev/need"
	// annotationQueued says when a Job joined its device's queue.
	annotationQueued = "dormouse.dev/queued"
	// taskActor is the prefix of the actor in each override that is made for a task.
	taskActor = "task/"
)

// need is what a run needs of its device.
type need string

const (
	// needUse wakes the device from sleep. needWake also wakes it if it is suspended.
	needUse  need = "use"
	needWake need = "wake"
	// needPrivate and needData stop the device, and give the run exclusive use of its data. needPrivate also boots an
	// Android that only the run uses.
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

// turn is one run in a device's queue.
type turn struct {
	job     *batchv1.Job
	task    string
	need    need
	queued  time.Time
	started bool
	// waiting says why the run must wait. It is empty if it is the run's turn.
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

func isTaskOverride(override v1alpha1.Override) bool {
	return strings.HasPrefix(override.Actor, taskActor)
}

func withoutTasks(overrides []v1alpha1.Override) []v1alpha1.Override {
	return slices.DeleteFunc(slices.Clone(overrides), isTaskOverride)
}

// obstacle says which action of a user, such as a suspend or a reset, keeps device from meeting a need. It returns ""
// if there is none.
func obstacle(device *v1alpha1.RedroidInstance, needed need, now time.Time) string {
	decision := power.Decide(power.Inputs{
		Now:    now,
		Spec:   v1alpha1.PowerSpec{Suspend: device.Spec.Suspend},
		Status: v1alpha1.PowerStatus{Woken: withoutTasks(device.Status.Woken), Suspended: withoutTasks(device.Status.Suspended)},
	})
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

// takeTurns sorts turns by the time that they were queued, and sets waiting on each that must wait. Runs that only use
// the device can share it, but a run that needs its data runs alone. No run overtakes an earlier one, unless that one
// has an obstacle of its own.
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
