//go:build linux

// Package ingress runs Traefik in the local cluster. It runs as a pod, so that it meets NetworkPolicies and allowFrom as
// a team's own ingress controller does.
package ingress

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// These repeat what traefik.yaml says.
const (
	// Namespace is where Traefik runs.
	Namespace = "traefik"
	// Class is the name of its IngressClass.
	Class = "traefik"
	// Address is where a node reaches it.
	Address = "10.96.0.80:80"

	imageName = "dormouse.invalid/traefik:3.7"
	managedBy = "app.kubernetes.io/managed-by"
	manager   = "dormouse-up"
)

//go:embed traefik.yaml
var manifests string

// Apply runs Traefik on the first node, and waits until it is ready. If the cluster has no ingress, Apply instead removes
// what an earlier start has left.
func Apply(ctx context.Context, api client.Client, first node.Node) error {
	documents, err := manifest.Read("traefik.yaml", strings.NewReader(manifests))
	if err != nil {
		return err
	}
	if first.Shape.IngressPort == 0 {
		return remove(ctx, api, documents)
	}
	started := time.Now().Truncate(time.Second)
	if err := loadImage(ctx, first); err != nil {
		return err
	}
	for _, document := range documents {
		object := client.ApplyConfigurationFromUnstructured(&document.Unstructured)
		if err := api.Apply(ctx, object, client.FieldOwner(manager), client.ForceOwnership); err != nil {
			return err
		}
	}
	// A pod from the last start is still shown as ready, though it has yet to start again. Replacing it is quicker than
	// waiting for the kubelet's back-off.
	if err := api.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(Namespace), client.GracePeriodSeconds(0)); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, node.StartTimeout, true, func(ctx context.Context) (bool, error) {
		var list corev1.PodList
		err := api.List(ctx, &list, client.InNamespace(Namespace))
		isReady := func(pod corev1.Pod) bool { return pods.Ready(&pod) && !pod.CreationTimestamp.Time.Before(started) }
		return slices.ContainsFunc(list.Items, isReady), err
	})
	if err != nil {
		return fmt.Errorf("waiting for its pod: %w", err)
	}
	return nil
}

func loadImage(ctx context.Context, first node.Node) error {
	set, err := programs.Ensure(ctx, io.Discard, programs.Traefik)
	if err != nil {
		return err
	}
	builder := image.Builder{Entrypoint: []string{"/traefik"}}
	if err := builder.AddProgram(ctx, "/traefik", set.Path(programs.Traefik)); err != nil {
		return err
	}
	built, err := builder.Build()
	if err != nil {
		return err
	}
	return first.LoadImages(ctx, image.Named{name.MustParseReference(imageName).(name.Tag): built})
}

// remove deletes Traefik, unless it is one that the user has installed. The namespace stays, as it may hold a Gateway or
// a Secret of the user's.
func remove(ctx context.Context, api client.Client, documents []*manifest.Document) error {
	var namespace corev1.Namespace
	err := api.Get(ctx, client.ObjectKey{Name: Namespace}, &namespace)
	if err != nil || namespace.Labels[managedBy] != manager {
		return client.IgnoreNotFound(err)
	}
	for _, document := range documents[1:] {
		if err := api.Delete(ctx, &document.Unstructured); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	delete(namespace.Labels, managedBy)
	return api.Update(ctx, &namespace)
}
