// Package volumes has what the provisioners of volumes, and those who ask them for a copy, both need to know.
package volumes

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// ProvisionedBy is the annotation that names a volume's provisioner.
	ProvisionedBy = "pv.kubernetes.io/provisioned-by"
	// SelectedNode is the annotation with which the scheduler tells a provisioner where a claim's first pod will run.
	SelectedNode = "volume.kubernetes.io/selected-node"
	// LocalProvisioner is the provisioner of the local cluster.
	LocalProvisioner = "dormouse.dev/local"
)

// UserOf names a pod that may be writing to claim, or returns "". api must return whole pods.
func UserOf(ctx context.Context, api client.Reader, claim *corev1.PersistentVolumeClaim) (string, error) {
	var list corev1.PodList
	err := api.List(ctx, &list, client.InNamespace(claim.Namespace))
	writes := func(volume corev1.Volume) bool {
		source := volume.PersistentVolumeClaim
		return source != nil && source.ClaimName == claim.Name && !source.ReadOnly
	}
	for i := range list.Items {
		if pod := &list.Items[i]; !pods.Finished(pod) && slices.ContainsFunc(pod.Spec.Volumes, writes) {
			return pod.Name, nil
		}
	}
	return "", err
}

// SeedSource returns the dataSourceRef of a preview's claim that starts as a copy of seed. Provisioners leave a claim alone
// whose source is of a kind that they do not know.
func SeedSource(seed v1alpha1.NamespacedRef) *corev1.TypedObjectReference {
	return &corev1.TypedObjectReference{
		APIGroup: new(v1alpha1.GroupVersion.Group),
		Kind:     v1alpha1.SeedKind,
		Name:     seed.Namespace + "." + seed.Name,
	}
}

// SeedOf is the reverse of SeedSource.
func SeedOf(spec *corev1.PersistentVolumeClaimSpec) (seed v1alpha1.NamespacedRef, isSeeded bool) {
	source := spec.DataSourceRef
	if source == nil || source.Kind != v1alpha1.SeedKind || ptr.Deref(source.APIGroup, "") != v1alpha1.GroupVersion.Group {
		return seed, false
	}
	seed.Namespace, seed.Name, isSeeded = strings.Cut(source.Name, ".")
	return seed, isSeeded
}
