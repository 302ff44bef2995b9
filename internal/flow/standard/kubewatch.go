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
	carried
	APIVersion    string `json:"apiVersion" default:"dormouse.dev/v1alpha1"`
	Kind          string `json:"kind"`
	Namespace     string `json:"namespace" description:"Defaults to the flow's."`
	LabelSelector string `json:"labelSelector"`
}

type change struct {
	carried
	Type   string      `json:"type" enum:"ADDED,MODIFIED,DELETED" description:"A watch begins with ADDED for what is there, also on a new leader."`
	Object value.Value `json:"object"`
}

type watcher struct {
	watchSettings
	access connector
	out    *component.Out[change]
	term   context.Context
	// version is where the next watch goes on from.
	version string
}

func kubeWatch(n *component.Node, settings watchSettings) error {
	out := component.Output[change](n, "event")
	var latest atomic.Pointer[watcher]
	n.Lead(func(ctx context.Context) (err error) {
		// After an error it goes on from where it was, as a new list would miss what was deleted meanwhile.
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

// catchUp emits what is there. A watch with no version would too, but not with every etcd.
func (w *watcher) catchUp(ctx context.Context, api *cluster, empty *unstructured.UnstructuredList, options client.ListOptions) error {
	for options.Limit = maxListed; ; {
		page := empty.DeepCopy()
		err := api.List(ctx, page, &options)
		for i := 0; i < len(page.Items) && err == nil; i++ {
			err = w.emit(ctx, watch.Added, &page.Items[i])
		}
		options.Continue = page.GetContinue()
		if err != nil {
			return err
		} else if options.Continue == "" {
			w.version = page.GetResourceVersion()
			return nil
		}
	}
}

// emit fails only if a durable flow could not store the change. A run that fails is no fault of the watch.
func (w *watcher) emit(ctx context.Context, what watch.EventType, object *unstructured.Unstructured) error {
	converted, err := valueOf(object)
	if err != nil {
		return err
	}
	_, err = w.out.Emit(ctx, change{w.carried, string(what), converted})
	if component.InstanceOf(w.access.node).Durable() && notTaken(ctx, err) {
		return err
	}
	return nil
}
