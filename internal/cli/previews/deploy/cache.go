package deploy

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/resource"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/client/remote"
)

// cachedKinds are those that change most while a preview starts. Reading them at each change would take hundreds of requests.
var cachedKinds = []schema.GroupVersionKind{
	appsv1.SchemeGroupVersion.WithKind("Deployment"),
	appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	batchv1.SchemeGroupVersion.WithKind("Job"),
}

// startCache watches those, and the namespace's pods and ReplicaSets, until the step ends.
func (s *step) startCache() (err error) {
	s.cache, err = cache.New(s.cluster.Config, cache.Options{
		Scheme:                      s.cluster.Scheme(),
		Mapper:                      s.cluster.RESTMapper(),
		DefaultNamespaces:           map[string]cache.Config{s.namespace: {}},
		DefaultTransform:            cache.TransformStripManagedFields(),
		ReaderFailOnMissingInformer: true,
	})
	if err != nil {
		return err
	}
	watched := []client.Object{&corev1.Pod{}, &appsv1.ReplicaSet{}}
	for _, kind := range cachedKinds {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(kind)
		watched = append(watched, object)
	}
	signal := toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { remote.Signal(s.changed) },
		UpdateFunc: func(_, _ any) { remote.Signal(s.changed) },
		DeleteFunc: func(any) { remote.Signal(s.changed) },
	}
	for _, object := range watched {
		informer, err := s.cache.GetInformer(s.ctx, object)
		if err != nil {
			return err
		}
		if _, err := informer.AddEventHandler(signal); err != nil {
			return err
		}
	}
	// It fails only if it has been started before.
	go func() { _ = s.cache.Start(s.ctx) }()
	return nil
}

// readApplied is like read, for an object that Helm has just applied. It uses the cache once that has caught up with the apply.
func (s *step) readApplied(ctx context.Context, info *resource.Info) (*unstructured.Unstructured, error) {
	applied := objectOf(info)
	cached := applied.NewEmptyInstance().(*unstructured.Unstructured)
	err := s.cache.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: info.Name}, cached)
	if err == nil && cached.GetUID() == applied.GetUID() && cached.GetGeneration() >= applied.GetGeneration() {
		return cached, nil
	}
	return s.read(ctx, info)
}
