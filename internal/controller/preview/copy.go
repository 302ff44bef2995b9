package preview

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/volumes"
)

// A storage class clones only within a namespace. So a preview's claim is filled in three steps, as by any volume populator:
//
//  1. A temporary claim in the seed's namespace asks for the clone.
//  2. Once that has its volume, the volume is reserved for the preview's claim instead. Kubernetes then binds the two.
//  3. The temporary claim is deleted.

// copyFor is the annotation of a temporary claim that names the preview's claim, as NAMESPACE/NAME.
const copyFor = "dormouse.dev/copy-for"

// copier fills the claims that have LabelSeeded.
type copier struct {
	*Family
	// claims is a cache of those, and of the temporary claims.
	claims client.Reader
}

func temporaryName(claim types.UID) string { return "copy-" + string(claim) }

// Reconcile implements reconcile.Reconciler. A request names a preview's claim.
func (c copier) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	claim := &corev1.PersistentVolumeClaim{}
	if err := c.claims.Get(ctx, request.NamespacedName, claim); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	seed, isSeeded := volumes.SeedOf(&claim.Spec)
	isWaiting := isSeeded && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil

	var temporaries corev1.PersistentVolumeClaimList
	if err := c.claims.List(ctx, &temporaries, client.MatchingFields{copyFor: request.String()}); err != nil {
		return ctrl.Result{}, err
	}
	var current *corev1.PersistentVolumeClaim
	for i := range temporaries.Items {
		temporary := &temporaries.Items[i]
		// Anyone can write that annotation on a claim, which must not get it deleted.
		if !strings.HasPrefix(temporary.Name, temporaryName("")) || temporary.Spec.DataSource == nil {
			continue
		}
		if isWaiting && temporary.Namespace == seed.Namespace && temporary.Name == temporaryName(claim.UID) {
			current = temporary
		} else if err := c.Direct.Delete(ctx, temporary, client.Preconditions{UID: &temporary.UID}); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
	}
	switch {
	case !isWaiting:
		return ctrl.Result{}, nil
	case current == nil:
		return c.askForClone(ctx, claim, seed)
	case current.Status.Phase == corev1.ClaimBound:
		return ctrl.Result{}, c.handOver(ctx, current, claim)
	}
	return ctrl.Result{}, nil
}

func (c copier) askForClone(ctx context.Context, claim *corev1.PersistentVolumeClaim, from v1alpha1.NamespacedRef) (ctrl.Result, error) {
	preview := &v1alpha1.Preview{}
	if err := c.Client.Get(ctx, client.ObjectKey{Name: claim.Namespace}, preview); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	obstacle, err := c.obstacle(ctx, preview, from)
	if obstacle != "" {
		c.Events.Eventf(claim, nil, corev1.EventTypeWarning, "SeedUnavailable", "Copy", "%s cannot be copied: %s", from, obstacle)
		return ctrl.Result{RequeueAfter: 5 * shortWait}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}

	var class storagev1.StorageClass
	if err := c.Direct.Get(ctx, client.ObjectKey{Name: ptr.Deref(claim.Spec.StorageClassName, "")}, &class); err != nil {
		return ctrl.Result{}, err
	}
	annotations := map[string]string{copyFor: client.ObjectKeyFromObject(claim).String()}
	if node := claim.Annotations[volumes.SelectedNode]; node != "" {
		annotations[volumes.SelectedNode] = node
	} else if ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer {
		// The scheduler selects a node once a pod needs the claim.
		return ctrl.Result{}, nil
	}
	temporary := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   from.Namespace,
			Name:        temporaryName(claim.UID),
			Labels:      map[string]string{v1alpha1.LabelSeeded: "copy"},
			Annotations: annotations,
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      claim.Spec.AccessModes,
			Resources:        claim.Spec.Resources,
			StorageClassName: claim.Spec.StorageClassName,
			VolumeMode:       claim.Spec.VolumeMode,
			DataSource:       &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: from.Name},
		},
	}
	err = c.Direct.Create(ctx, temporary, children.FieldOwner)
	if apierrors.IsForbidden(err) {
		c.Events.Eventf(claim, nil, corev1.EventTypeWarning, "SeedUnavailable", "Copy", "%s cannot be copied: %v", from, err)
	}
	return ctrl.Result{}, client.IgnoreAlreadyExists(err)
}

// obstacle says why preview cannot have a copy of a seed now, or is "".
func (c copier) obstacle(ctx context.Context, preview *v1alpha1.Preview, from v1alpha1.NamespacedRef) (string, error) {
	class, err := c.classOf(ctx, preview)
	if err != nil {
		return "", err
	}
	if preview.Status.NamespaceUID == "" || !mayCopy(preview, class, from) {
		return "it is not a seed of this preview, or its class does not offer it", nil
	}
	seed := v1alpha1.SeedStatus{NamespacedRef: from}
	err = c.examineSeed(ctx, &seed)
	return seed.Problem, err
}

// handOver reserves the temporary claim's volume for claim.
func (c copier) handOver(ctx context.Context, temporary, claim *corev1.PersistentVolumeClaim) error {
	var volume corev1.PersistentVolume
	if err := c.Direct.Get(ctx, client.ObjectKey{Name: temporary.Spec.VolumeName}, &volume); err != nil {
		return err
	}
	if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != temporary.UID {
		return nil
	}
	// Kubernetes may bind a claim to a free volume that already exists, whatever its source says. That is not a copy.
	if volume.CreationTimestamp.Before(&temporary.CreationTimestamp) {
		c.Events.Eventf(claim, nil, corev1.EventTypeWarning, "SeedUnavailable", "Copy",
			"its copy was bound to the older volume %s; use a storage class that has no free volumes", volume.Name)
		return nil
	}
	patch := client.MergeFromWithOptions(volume.DeepCopy(), client.MergeFromWithOptimisticLock{})
	volume.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion:      "v1",
		Kind:            "PersistentVolumeClaim",
		Namespace:       claim.Namespace,
		Name:            claim.Name,
		UID:             claim.UID,
		ResourceVersion: claim.ResourceVersion,
	}
	// The seed's class may well retain its volumes. A copy goes with its preview.
	volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	return c.Direct.Patch(ctx, &volume, patch, children.FieldOwner)
}
