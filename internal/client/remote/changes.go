package remote

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// changeDelay gathers the changes that one cause brings about, such as a pod's readiness and then its Deployment's.
const changeDelay = 10 * time.Millisecond

// Changes returns a channel that is signalled when an object of one of the lists' kinds changes, until ctx ends. It only makes
// AwaitChanges prompt, so a watch that fails or ends is not started again.
func (c *Cluster) Changes(ctx context.Context, scope client.ListOption, lists ...client.ObjectList) chan struct{} {
	changed := make(chan struct{}, 1)
	api, err := client.NewWithWatch(c.Config, client.Options{Scheme: c.Scheme(), Mapper: c.RESTMapper()})
	if err != nil {
		return changed
	}
	for _, list := range lists {
		go func() {
			if stream, err := api.Watch(ctx, list, scope); err == nil {
				signalEach(stream, changed)
			}
		}()
	}
	return changed
}

func signalEach(stream watch.Interface, changed chan<- struct{}) {
	defer stream.Stop()
	for range stream.ResultChan() {
		time.AfterFunc(changeDelay, func() { Signal(changed) })
	}
}

// Signal has AwaitChanges check again.
func Signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
