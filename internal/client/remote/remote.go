// Package remote acts on a cluster with a user's own credentials. The command line and the console share it.
package remote

import (
	"context"
	"errors"
	"io"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Cluster is a connection to a cluster with one user's credentials.
type Cluster struct {
	client.Client
	Config *rest.Config
	// Progress receives the progress of waits, and the standard error of programs such as adb.
	Progress io.Writer
}

// IsKindUnavailable reports whether err means that the user may not read a kind, or that the cluster does not serve it.
// Callers skip such a kind and carry on with the others.
func IsKindUnavailable(err error) bool { return apierrors.IsForbidden(err) || meta.IsNoMatchError(err) }

// Reload gets target again. It decodes into a new object, because decoding into the old one would keep fields that have
// since been removed.
func (c *Cluster) Reload(ctx context.Context, target v1alpha1.Sleepable) (v1alpha1.Sleepable, error) {
	fresh := kinds.Of(target).Object.DeepCopyObject().(v1alpha1.Sleepable)
	return fresh, c.Get(ctx, client.ObjectKeyFromObject(target), fresh)
}

// Events returns the Events about object, oldest first.
func (c *Cluster) Events(ctx context.Context, object client.Object) ([]corev1.Event, error) {
	var events corev1.EventList
	err := c.List(
		ctx,
		&events,
		client.InNamespace(object.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(object.GetUID())},
	)
	slices.SortFunc(events.Items, func(a, b corev1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	return events.Items, err
}

// IsPassing reports whether err says that the API server could not answer just now.
func IsPassing(err error) bool {
	_, isNetworks := errors.AsType[*url.Error](err)
	return isNetworks || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err)
}
