package standard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

type watchSettings struct {
	withContext
	APIVersion    string `json:"apiVersion" default:"dormouse.dev/v1alpha1"`
	Kind          string `json:"kind"`
	Namespace     string `json:"namespace" description:"Defaults to the flow's."`
	LabelSelector string `json:"labelSelector"`
}

type change struct {
	withContext
	Type   string      `json:"type" enum:"ADDED,MODIFIED,DELETED" description:"A watch begins with ADDED for what is there, also on a new leader."`
	Object value.Value `json:"object"`
}

type watcher struct {
	watchSettings
	access connector
	out    *component.Out[change]
	term   context.Context
	// version is the resourceVersion from which the next watch resumes. If it is empty, the objects are listed first.
	version string
}

func kubeWatch(n *component.Node, settings watchSettings) error {
	out := component.Output[change](n, "event")
	var latest atomic.Pointer[watcher]
	n.Lead(func(ctx context.Context) (err error) {
		// Within one leadership term, resume from the last resourceVersion after an error. Listing again would miss the
		// objects that were deleted in the meantime.
		w := latest.Load()
		if w == nil || w.term != ctx {
			w = &watcher{watchSettings: settings, access: connector{node: n}, out: out, term: ctx}
			latest.Store(w)
		}
		for err == nil {
			err = w.follow(ctx)
			if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
				w.version, err = "", nil
			}
			if err == nil {
				err = engine.Sleep(ctx, pollInterval)
			}
		}
		return classifyKube(err)
	})
	if settings.Kind == "" {
		return errors.New("kind is required")
	}
	_, _, err := kind{}.list(&cluster{}, settings.LabelSelector)
	return err
}

// follow runs one watch request, and emits its events until the API server ends it.
func (w *watcher) follow(ctx context.Context) error {
	const length = 5 * time.Minute
	api, err := w.access.connect()
	if err != nil {
		return err
	}
	list, options, _ := kind{w.APIVersion, w.Kind, w.Namespace}.list(api, w.LabelSelector)
	if w.version == "" {
		if err := w.catchUp(ctx, api, list, *options); err != nil {
			return err
		}
	}
	options.Raw = &metav1.ListOptions{
		ResourceVersion:     w.version,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(length / time.Second)),
	}
	changes, err := api.Watch(ctx, list, options)
	if err != nil {
		return err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || !ok {
			return apierrors.FromObject(event.Object)
		}
		if event.Type != watch.Bookmark {
			if err := w.emit(ctx, event.Type, object); err != nil {
				return err
			}
		}
		w.version = object.GetResourceVersion()
	}
	return nil
}

// catchUp lists the existing objects, and emits each as ADDED. A watch without a resourceVersion is meant to do the
// same, but that does not work with every etcd.
func (w *watcher) catchUp(ctx context.Context, api *cluster, empty *unstructured.UnstructuredList, options client.ListOptions) error {
	options.Limit = maxListed
	for {
		page := empty.DeepCopy()
		err := api.List(ctx, page, &options)
		for i := 0; i < len(page.Items) && err == nil; i++ {
			err = w.emit(ctx, watch.Added, &page.Items[i])
		}
		options.Continue = page.GetContinue()
		if err != nil {
			return err
		}
		if options.Continue == "" {
			w.version = page.GetResourceVersion()
			return nil
		}
	}
}

// emit starts a run for one event. A run that fails does not stop the watch, unless a durable flow could not store the
// event: the watch then restarts and delivers it again.
func (w *watcher) emit(ctx context.Context, what watch.EventType, object *unstructured.Unstructured) error {
	converted, err := valueOf(object)
	if err != nil {
		return err
	}
	_, err = w.out.Emit(ctx, change{w.withContext, string(what), converted})
	if component.InstanceOf(w.access.node).Durable() && notAccepted(ctx, err) {
		return err
	}
	return nil
}
