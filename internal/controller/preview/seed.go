package preview

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/volumes"
)

// describeSeeds says in status which seeds can be copied. One that cannot matters only to a claim that has yet to be filled, so
// it is no failure of the Preview.
func (p *pass) describeSeeds(ctx context.Context) error {
	var all []v1alpha1.SeedStatus
	for _, ref := range p.preview.Spec.Seeds {
		seed := v1alpha1.SeedStatus{NamespacedRef: ref}
		if !mayCopy(p.preview, p.class, ref) {
			seed.Problem = fmt.Sprintf("the class %s does not offer it; an administrator can add it to that class's seeds", p.class.Name)
		} else if err := p.examineSeed(ctx, &seed); err != nil {
			return health.Unobserved("the seed "+ref.String(), err)
		}
		all = append(all, seed)
	}
	p.preview.Status.Seeds = all
	return nil
}

// mayCopy reports whether a Preview may have a copy of seed. If it has no class, the chart's policy has checked that its author
// could read that claim.
func mayCopy(preview *v1alpha1.Preview, class *v1alpha1.PreviewClass, seed v1alpha1.NamespacedRef) bool {
	isOffered := preview.Spec.ClassName == "" || class != nil && slices.Contains(class.Spec.Seeds, seed)
	return isOffered && slices.Contains(preview.Spec.Seeds, seed)
}

// examineSeed fills in seed from the claim that it names.
func (f *Family) examineSeed(ctx context.Context, seed *v1alpha1.SeedStatus) error {
	var claim corev1.PersistentVolumeClaim
	err := f.Direct.Get(ctx, client.ObjectKey(seed.NamespacedRef), &claim)
	switch {
	case apierrors.IsNotFound(err):
		seed.Problem = "there is no such claim; create and fill it first"
		return nil
	case err != nil:
		return err
	case claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil:
		seed.Problem = "that claim has no volume, or is being deleted; fill it first"
		return nil
	}
	seed.StorageClassName = ptr.Deref(claim.Spec.StorageClassName, "")
	seed.Size = claim.Status.Capacity.Storage().String()

	var volume corev1.PersistentVolume
	if err := f.Direct.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume); err != nil {
		return err
	}
	// Other provisioners ignore the request for a copy, and make an empty volume.
	if seed.StorageClassName == "" || volume.Spec.CSI == nil && volume.Annotations[volumes.ProvisionedBy] != volumes.LocalProvisioner {
		seed.Problem = "its storage class cannot copy a volume; prepare it in the class of a CSI driver that can clone"
		return nil
	}
	user, err := volumes.UserOf(ctx, f.Direct, &claim)
	if user != "" {
		seed.Problem = "the pod " + user + " is using it, so a copy might be torn; stop that pod, or put its workload to sleep"
	}
	return err
}
