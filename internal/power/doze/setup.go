package doze

import (
	"context"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dormouse.dev/dormouse/internal/reconcile/children"
)

// SetUp starts the controller of pods. It runs even where dozing is switched off, to undo what was done while it was on.
func (d *Dozer) SetUp(manager ctrl.Manager) error {
	d.entries = map[client.ObjectKey]*entry{}
	d.podsOf = map[types.UID][]client.ObjectKey{}
	d.evictedAt = map[types.UID]time.Time{}
	d.listening = map[string]bool{}
	d.ownerQueues = map[string][]queue{}

	controller := ctrl.NewControllerManagedBy(manager).
		Named("doze").
		For(&corev1.Pod{}, builder.WithPredicates(predicate.NewPredicateFuncs(d.concerns))).
		WatchesRawSource(source.Func(d.start))
	if d.After > 0 {
		controller = controller.Watches(&corev1.Pod{}, handler.Funcs{UpdateFunc: d.noteEviction})
		for _, kind := range []client.Object{&autoscalingv2.HorizontalPodAutoscaler{}, &corev1.ResourceQuota{}, &corev1.LimitRange{}} {
			controller = controller.Watches(kind, handler.EnqueueRequestsFromMapFunc(d.podsBeside),
				builder.WithPredicates(predicate.Funcs{UpdateFunc: ruleChanged}))
		}
	}
	return controller.Complete(d)
}

// Watch has the controller of an owner's kind reconcile it when its pods have news, and ends its pods' doze when it is deleted.
func (d *Dozer) Watch(controller *builder.Builder, kind client.Object) *builder.Builder {
	keepQueue := func(_ context.Context, to queue) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.ownerQueues[children.KindOf(kind)] = append(d.ownerQueues[children.KindOf(kind)], to)
		return nil
	}
	forget := func(_ context.Context, deleted event.DeleteEvent, _ queue) {
		d.Want(deleted.Object, Wishes{})
		d.ForgetEviction(deleted.Object)
	}
	return controller.
		WatchesRawSource(source.Func(keepQueue)).
		Watches(kind, handler.Funcs{DeleteFunc: forget})
}

func (d *Dozer) start(running context.Context, to queue) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = running
	d.podQueue = to
	for key := range d.entries {
		d.enqueuePod(key)
	}
	return nil
}

func (d *Dozer) concerns(pod client.Object) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return IsShrunk(pod.(*corev1.Pod)) || d.entries[client.ObjectKeyFromObject(pod)] != nil
}

// podsBeside returns the known pods in the namespace of a rule.
func (d *Dozer) podsBeside(_ context.Context, rule client.Object) (requests []ctrl.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range d.entries {
		if key.Namespace == rule.GetNamespace() {
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}

// ruleChanged filters out changes of status. These kinds do not all count their generations.
func ruleChanged(update event.UpdateEvent) bool {
	switch before := update.ObjectOld.(type) {
	case *autoscalingv2.HorizontalPodAutoscaler:
		return !equality.Semantic.DeepEqual(before.Spec, update.ObjectNew.(*autoscalingv2.HorizontalPodAutoscaler).Spec)
	case *corev1.ResourceQuota:
		return !equality.Semantic.DeepEqual(before.Spec, update.ObjectNew.(*corev1.ResourceQuota).Spec)
	}
	return true
}

// listen waits for the news of a node's agent in the background, unless that is being done already.
func (d *Dozer) listen(node string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listening[node] {
		return
	}
	d.listening[node] = true
	go func() {
		for goesOn := true; goesOn; {
			news, err := d.Agents.News(d.running, node)
			goesOn = d.spread(node, news, err != nil)
		}
	}()
}

// spread has the pods in news and their owners reconciled. If the agent has failed, that goes for all pods of its node. It
// reports whether to go on listening.
func (d *Dozer) spread(node string, news []types.UID, failed bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	anyDozes := false
	for key, e := range d.entries {
		if e.node != node || e.order == nil {
			continue
		}
		anyDozes = true
		if failed || slices.Contains(news, e.uid) {
			d.enqueueOwner(e)
			d.enqueuePod(key)
		}
	}
	if failed || !anyDozes {
		delete(d.listening, node)
	}
	return d.listening[node]
}
