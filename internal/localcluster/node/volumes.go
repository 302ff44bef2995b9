//go:build linux

package node

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	storageClass    = "local"
	provisionerName = "dormouse.dev/local"
	provisionedBy   = "pv.kubernetes.io/provisioned-by"
)

func createStorageClass(ctx context.Context, api client.Client) error {
	return client.IgnoreAlreadyExists(api.Create(ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name:        storageClass,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		},
		Provisioner:          provisionerName,
		AllowVolumeExpansion: new(true),
	}))
}

// provisioner backs each PVC with a hostPath folder. Sizes are recorded, but not enforced.
type provisioner struct{ client.Client }

func (p provisioner) Reconcile(ctx context.Context, claim *corev1.PersistentVolumeClaim) (ctrl.Result, error) {
	switch {
	case ptr.Deref(claim.Spec.StorageClassName, "") != storageClass || claim.DeletionTimestamp != nil:
		return ctrl.Result{}, nil
	case claim.Spec.VolumeName == "":
		return ctrl.Result{}, p.provision(ctx, claim)
	case claim.Status.Phase == corev1.ClaimBound && claim.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return ctrl.Result{}, p.grow(ctx, claim)
	}
	return ctrl.Result{}, nil
}

func (p provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	name := "pvc-" + string(claim.UID)
	folder := filepath.Join(volumesDir, name)
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	// Pods may run as any user, and MkdirAll is subject to the umask.
	if err := os.Chmod(folder, 0o777); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(p.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: provisionerName}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:              storageClass,
			Capacity:                      claim.Spec.Resources.Requests,
			AccessModes:                   claim.Spec.AccessModes,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder}},
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
		},
	}))
}

func (p provisioner) grow(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	var volume corev1.PersistentVolume
	if err := p.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume); err != nil {
		return err
	}
	volume.Spec.Capacity = claim.Spec.Resources.Requests
	if err := p.Update(ctx, &volume); err != nil {
		return err
	}
	claim.Status.Capacity = claim.Spec.Resources.Requests
	return p.Status().Update(ctx, claim)
}

// reclaimer deletes a PersistentVolume and its folder once its PVC has been deleted.
type reclaimer struct{ client.Client }

func (r reclaimer) Reconcile(ctx context.Context, volume *corev1.PersistentVolume) (ctrl.Result, error) {
	if volume.Annotations[provisionedBy] != provisionerName || volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return ctrl.Result{}, nil
	}
	if err := os.RemoveAll(filepath.Join(volumesDir, volume.Name)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Delete(ctx, volume))
}
