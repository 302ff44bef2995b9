package remote

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Changes returns a channel that is signalled when an object that list would have changes, until ctx ends. It only makes
// AwaitChanges prompt, so a watch that fails or ends is not started again.
func (c *Cluster) Changes(ctx context.Context, list client.ObjectList, options ...client.ListOption) <-chan struct{} {
	changed := make(chan struct{}, 1)
	go func() {
		api, err := client.NewWithWatch(c.Config, client.Options{Scheme: c.Scheme(), Mapper: c.RESTMapper()})
		if err != nil {
			return
		}
		stream, err := api.Watch(ctx, list, append(options, FromCache())...)
		if err != nil {
			return
		}
		defer stream.Stop()
		for range stream.ResultChan() {
			Signal(changed)
		}
	}()
	return changed
}

// FromCache starts a watch at whatever the API server's cache holds. A watch from the newest version
// times out, for as long as nothing of its kind changes, if etcd is too old to confirm that version.
func FromCache() client.ListOption {
	return &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
}

// Signal has AwaitChanges check again.
func Signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
