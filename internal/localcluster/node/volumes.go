//go:build linux

package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/volumes"
)

const storageClass = "local"

// prepareVolumes makes the cluster's storage fit its number of nodes. It must finish before any further node joins,
// because a pod there would find an empty folder in place of a volume that is tied to no node.
func prepareVolumes(ctx context.Context, api client.Client, nodes int) error {
	var list corev1.PersistentVolumeList
	if err := api.List(ctx, &list); err != nil {
		return err
	}
	for _, volume := range list.Items {
		if volume.Annotations[volumes.ProvisionedBy] != volumes.LocalProvisioner || volume.Spec.NodeAffinity != nil {
			continue
		}
		patch := client.MergeFrom(volume.DeepCopy())
		volume.Spec.NodeAffinity = onNode(Name)
		if err := api.Patch(ctx, &volume, patch); client.IgnoreNotFound(err) != nil {
			return err
		}
	}

	binding := storagev1.VolumeBindingImmediate
	if nodes > 1 {
		binding = storagev1.VolumeBindingWaitForFirstConsumer
	}
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name:        storageClass,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		},
		Provisioner:          volumes.LocalProvisioner,
		AllowVolumeExpansion: new(true),
		VolumeBindingMode:    &binding,
	}
	var existing storagev1.StorageClass
	err := api.Get(ctx, client.ObjectKeyFromObject(class), &existing)
	if err == nil && *existing.VolumeBindingMode != binding {
		// The binding mode is immutable. Deleting a StorageClass leaves its volumes alone.
		err = api.Delete(ctx, &existing)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return client.IgnoreAlreadyExists(api.Create(ctx, class))
}

func onNode(name string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{name}},
			},
		}},
	}}
}

// provisioner backs each PVC with a hostPath folder on one node. Sizes are recorded, but not enforced.
type provisioner struct {
	client.Client
	// live reads from the API server.
	live   client.Reader
	events events.EventRecorder
	nodes  map[string]Node
}

func (p provisioner) Reconcile(ctx context.Context, claim *corev1.PersistentVolumeClaim) (ctrl.Result, error) {
	switch {
	case ptr.Deref(claim.Spec.StorageClassName, "") != storageClass || claim.DeletionTimestamp != nil:
		return ctrl.Result{}, nil
	case claim.Spec.VolumeName == "":
		err := p.provision(ctx, claim)
		if errors.Is(err, errCannotClone) {
			p.events.Eventf(claim, nil, corev1.EventTypeWarning, "ProvisioningFailed", "Clone", "%v", err)
			return ctrl.Result{RequeueAfter: cloneRetry}, nil
		}
		return ctrl.Result{}, err
	case claim.Status.Phase == corev1.ClaimBound && claim.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return ctrl.Result{}, p.grow(ctx, claim)
	}
	return ctrl.Result{}, nil
}

func (p provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	source := claim.Spec.DataSourceRef
	if source != nil && (source.Kind != "PersistentVolumeClaim" || ptr.Deref(source.APIGroup, "") != "") {
		// That is for a volume populator to fill.
		return nil
	}
	selected := claim.Annotations[volumes.SelectedNode]
	if len(p.nodes) == 1 {
		selected = Name
	}
	node, isSelected := p.nodes[selected]
	if !isSelected {
		// The scheduler selects a node once a pod needs the volume.
		return nil
	}
	name := "pvc-" + string(claim.UID)
	folder := node.Path("volumes", name)
	var err error
	if source == nil {
		err = makeEmpty(folder)
	} else {
		err = p.clone(ctx, claim, folder)
	}
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(p.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volumes.ProvisionedBy: volumes.LocalProvisioner}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:              storageClass,
			Capacity:                      claim.Spec.Resources.Requests,
			AccessModes:                   claim.Spec.AccessModes,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			NodeAffinity:                  onNode(node.Name()),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: filepath.Join(volumesDir, name)},
			},
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
		},
	}))
}

func makeEmpty(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	// Pods may run as any user, and MkdirAll is subject to the umask.
	return os.Chmod(folder, 0o777)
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
type reclaimer struct {
	client.Client
	nodes map[string]Node
}

func (r reclaimer) Reconcile(ctx context.Context, volume *corev1.PersistentVolume) (ctrl.Result, error) {
	if volume.Annotations[volumes.ProvisionedBy] != volumes.LocalProvisioner || volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return ctrl.Result{}, nil
	}
	// The name is unique, so only one of the nodes has such a folder.
	for _, node := range r.nodes {
		if err := os.RemoveAll(node.Path("volumes", volume.Name)); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Delete(ctx, volume))
}
