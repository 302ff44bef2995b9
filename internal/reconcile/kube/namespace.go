package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NamespaceIsTerminating reports whether a namespace is being deleted. It is false for one that the cache does not have.
func NamespaceIsTerminating(ctx context.Context, cache client.Reader, name string) (bool, error) {
	var namespace corev1.Namespace
	err := cache.Get(ctx, client.ObjectKey{Name: name}, &namespace, client.UnsafeDisableDeepCopy)
	return namespace.DeletionTimestamp != nil, client.IgnoreNotFound(err)
}
