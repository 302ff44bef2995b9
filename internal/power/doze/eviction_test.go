package doze

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
)

func TestTheEvictionOfADozingPodIsRememberedAfterThePodHasGone(t *testing.T) {
	owner := &v1alpha1.SleepGroup{ObjectMeta: metav1.ObjectMeta{Name: "group", UID: "group"}}
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "member", UID: "member"}}
	evicted := pod.DeepCopy()
	evicted.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
	dozes := func(*corev1.Pod) *control.Doze { return &control.Doze{} }
	dozing := Wishes{Pods: []corev1.Pod{pod}, Order: dozes}

	for name, test := range map[string]struct {
		wishes Wishes
		after  *corev1.Pod
		wait   time.Duration
		want   bool
	}{
		"a dozing pod":           {wishes: dozing, after: evicted, want: true},
		"long ago":               {wishes: dozing, after: evicted, wait: evictionMemory},
		"another change":         {wishes: dozing, after: &pod},
		"a pod that is awake":    {wishes: Wishes{Pods: dozing.Pods}, after: evicted},
		"a pod that never stops": {wishes: Wishes{OnlyDoze: dozing.Pods, Order: dozes}, after: evicted},
	} {
		t.Run(name, func(t *testing.T) {
			clock := clocktesting.NewFakeClock(time.Now())
			dozer := &Dozer{
				Clock:     clock,
				entries:   map[client.ObjectKey]*entry{},
				podsOf:    map[types.UID][]client.ObjectKey{},
				evictedAt: map[types.UID]time.Time{},
			}
			dozer.Want(owner, test.wishes)
			dozer.noteEviction(t.Context(), event.UpdateEvent{ObjectOld: &pod, ObjectNew: test.after}, nil)
			dozer.drop(client.ObjectKeyFromObject(&pod))
			dozer.Want(owner, Wishes{})
			clock.Step(test.wait)
			if saw := dozer.SawEviction(owner); saw != test.want {
				t.Errorf("SawEviction is %t, want %t", saw, test.want)
			}
			dozer.ForgetEviction(owner)
			if dozer.SawEviction(owner) {
				t.Error("the eviction is still known after ForgetEviction")
			}
		})
	}
}
