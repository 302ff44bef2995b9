// Package recorder keeps the record of savings. It watches everything that sleeps, and writes what it has seen every few minutes.
package recorder

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

const (
	// lastWriteTimeout limits the write with which a leader ends. The next leader waits for it.
	lastWriteTimeout = 3 * time.Second
	retryAfter       = 10 * time.Second
	maxWhy           = 200
)

// Options are what a Recorder is made from.
type Options struct {
	savings.Settings
	// Period is how often it writes, and so the most that a crash can lose.
	Period time.Duration
	// Kinds has an empty object of each kind to record.
	Kinds     []client.Object
	Informers cache.Informers
	Cache     client.Reader
	// API does not use the cache.
	API   client.Client
	Clock clock.Clock
}

// Recorder runs on the leader.
type Recorder struct {
	Options

	mu       sync.Mutex
	timeline savings.Timeline
	// present has the objects that exist now.
	present map[types.UID]bool

	// stored is nil until the record has been read, and again after a write has failed.
	stored *stored
}

// New returns a Recorder that has seen nothing.
func New(options Options) *Recorder {
	return &Recorder{Options: options, timeline: savings.Timeline{}, present: map[types.UID]bool{}}
}

// Start implements manager.Runnable.
func (r *Recorder) Start(ctx context.Context) error {
	for _, kind := range r.Kinds {
		informer, err := r.Informers.GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		observe := func(object any) { r.observe(ctx, object.(v1alpha1.Sleepable)) }
		handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    observe,
			UpdateFunc: func(_, object any) { observe(object) },
			DeleteFunc: r.observeDeletion,
		})
		if err != nil || !toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			return err
		}
	}
	for {
		wait := r.Period
		r.reattributeAll(ctx)
		if err := r.write(ctx); err != nil && ctx.Err() == nil {
			slog.Error("the record of savings could not be written, and is kept in memory meanwhile", "error", err)
			wait = min(wait, retryAfter)
		}
		select {
		case <-r.Clock.After(wait):
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
			defer cancel()
			if err := r.write(last); err != nil {
				slog.Error("the last minutes of the record of savings are lost", "error", err)
			}
			return nil
		}
	}
}

// observe adds an object's present state to its track.
func (r *Recorder) observe(ctx context.Context, object v1alpha1.Sleepable) {
	status := object.GetPowerStatus()
	if status.Since == nil {
		return
	}
	change := savings.Change{
		At:        cmp.Or(status.FreedSince, status.Since).Unix(),
		State:     status.State,
		MilliCPU:  status.Freed.Cpu().MilliValue(),
		MemoryMiB: status.Freed.Memory().Value() >> 20,
	}
	if status.State == v1alpha1.StateWaking && status.LastWake != nil {
		change.By = health.ClipTo(power.DescribeWake(*status.LastWake), maxWhy)
	}
	defer r.reattribute(ctx, object)

	r.mu.Lock()
	defer r.mu.Unlock()
	uid := object.GetUID()
	track := r.timeline[uid]
	if track == nil {
		track = &savings.Track{UID: uid, Namespace: object.GetNamespace(), Kind: children.KindOf(object), Name: object.GetName()}
		r.timeline[uid] = track
	}
	r.present[uid] = true
	track.Add(change)
	track.Since = status.Since.Unix()
	track.Why = health.ClipTo(status.Why, maxWhy)
}

// reattributeAll brings owners and labels up to date. Those of a sleeper can change without any change to the sleeper.
func (r *Recorder) reattributeAll(ctx context.Context) {
	for _, kind := range r.Kinds {
		list := kinds.Of(kind).List.DeepCopyObject().(client.ObjectList)
		if err := r.Cache.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			continue
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			r.reattribute(ctx, item.(client.Object))
			return nil
		})
	}
}

func (r *Recorder) reattribute(ctx context.Context, object client.Object) {
	owner, labels := r.attribute(ctx, object)
	r.mu.Lock()
	defer r.mu.Unlock()
	// A member outlasts its Environment for a moment, and must keep what it had from there.
	if track := r.timeline[object.GetUID()]; track != nil && (owner != "" || track.Owner == "") {
		track.Owner = owner
		track.Labels = labels
	}
}

func (r *Recorder) observeDeletion(object any) {
	if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	uid := object.(client.Object).GetUID()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.present, uid)
	if track := r.timeline[uid]; track != nil {
		track.Add(savings.Change{At: r.Clock.Now().Unix(), State: savings.StateDeleted})
	}
}

// attribute returns whose an object is. The owner is that of its Environment or its preview. Each label is the object's own, or
// else that of its Environment, its preview or its namespace.
func (r *Recorder) attribute(ctx context.Context, object client.Object) (owner string, labels map[string]string) {
	var env v1alpha1.Environment
	var preview v1alpha1.Preview
	var namespace corev1.Namespace
	// What is not there, or is of a family that is switched off, stays empty.
	get := func(key client.ObjectKey, into client.Object) {
		_ = r.Cache.Get(ctx, key, into, client.UnsafeDisableDeepCopy)
	}
	if name := object.GetLabels()[v1alpha1.LabelEnvironment]; name != "" {
		get(client.ObjectKey{Namespace: object.GetNamespace(), Name: name}, &env)
	}
	get(client.ObjectKey{Name: object.GetNamespace()}, &preview)
	get(client.ObjectKey{Name: object.GetNamespace()}, &namespace)
	for _, key := range r.Labels {
		value := cmp.Or(object.GetLabels()[key], env.Labels[key], preview.Labels[key], namespace.Labels[key])
		if value != "" && labels == nil {
			labels = map[string]string{}
		}
		if value != "" {
			labels[key] = value
		}
	}
	return cmp.Or(env.Spec.Owner, preview.Spec.Owner), labels
}
