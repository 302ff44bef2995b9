package power

import (
	"testing"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestAWakeJumpsTheBacklog(t *testing.T) {
	queue := priorityqueue.New[ctrl.Request]("")
	defer queue.ShutDown()
	queue.Add(ctrl.Request{NamespacedName: client.ObjectKey{Name: "backlog"}})
	for name, requested := range map[string]int64{"woken long ago": 1, "waited for": 2} {
		route := &v1alpha1.WakeRoute{
			Spec: v1alpha1.WakeRouteSpec{
				Gate:   v1alpha1.Gate{Phase: v1alpha1.PhaseAsleep, Epoch: 2},
				Target: v1alpha1.TargetRef{Kind: "Application", Name: name},
			},
			Status: v1alpha1.WakeRouteStatus{WakeRequest: &v1alpha1.WakeRequest{Epoch: requested}},
		}
		wakesFirst("Application").Update(t.Context(), event.UpdateEvent{ObjectOld: route, ObjectNew: route}, queue)
	}
	if length := queue.Len(); length != 2 {
		t.Errorf("the queue has %d items, want 2", length)
	}
	if first, _ := queue.Get(); first.Name != "waited for" {
		t.Errorf("%q came first", first.Name)
	}
}
