package application

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// retainedAnnotation marks a PVC that its Application means to keep.
const retainedAnnotation = "dormouse.dev/retained"

// buildClaim returns the PVC that the spec asks for and its mount path, or nil.
func buildClaim(app *v1alpha1.Application) (claim *corev1.PersistentVolumeClaim, mountPath string) {
	claim = &corev1.PersistentVolumeClaim{ObjectMeta: childMeta(app)}
	if storage := app.Spec.Storage.DeepCopy(); storage != nil {
		claim.Spec = corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			StorageClassName: storage.StorageClassName,
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: storage.Size}},
		}
		return claim, string(storage.MountPath)
	}
	if config := app.Spec.DeploymentConfig; config != nil && config.PersistentVolumeClaim != nil {
		claim.Spec = *config.PersistentVolumeClaim.DeepCopy()
		return claim, string(config.MountPath)
	}
	return nil, ""
}

// singleNode reports whether only one node at a time can mount claim.
func singleNode(claim *corev1.PersistentVolumeClaim) bool {
	return !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany)
}

// reconcileClaim creates the Application's PVC, and expands it when the spec asks for more. It reports changes that
// Kubernetes does not allow.
func (p *pass) reconcileClaim(ctx context.Context) error {
	retention := p.app.Spec.ClaimRetentionPolicy
	policy := children.Policy{WriteOnce: true, Outlive: retention != v1alpha1.RetentionDelete, OwnedByParent: retention == ""}
	claim, _ := buildClaim(p.app)
	if claim == nil {
		return p.dropClaim(ctx, policy)
	}
	p.claimError = p.checkExistingClaim(ctx)
	if p.claimError != nil {
		return p.claimError
	}
	wanted := claim.Spec.DeepCopy()
	p.markRetained(claim)
	p.claimError = p.Children.Apply(ctx, claim, policy)
	if p.claimError != nil {
		return p.claimError
	}
	p.Report.Add(p.Children.Patch(ctx, claim, func() { p.markRetained(claim) }))
	p.app.Status.PersistentVolumeClaimRef = p.ref()
	p.app.Status.RetainedClaimRef = nil

	size := *wanted.Resources.Requests.Storage()
	have := claim.Spec.Resources.Requests.Storage()
	field := changedImmutableField(wanted, &claim.Spec)
	switch {
	case claim.DeletionTimestamp != nil:
		return health.Stalled(v1alpha1.ReasonClaimImmutable,
			"claim %s is being deleted, and waits for its pods to end; copy its data off now, then suspend and resume",
			claim.Name)
	case field != "":
		return health.Stalled(v1alpha1.ReasonClaimImmutable,
			"%s of claim %s cannot change; put it back, or copy the data off and delete the claim",
			field, claim.Name)
	case size.Cmp(*have) < 0:
		p.notes = append(p.notes, "claim "+claim.Name+" stays at "+have.String()+", as a claim never shrinks")
	// Only a bound PVC can be expanded. The watch triggers another pass when it is bound.
	case size.Cmp(*have) > 0 && claim.Status.Phase == corev1.ClaimBound:
		return p.Children.Patch(ctx, claim, func() { claim.Spec.Resources.Requests[corev1.ResourceStorage] = size })
	}
	return nil
}

// retainsClaim reports whether the PVC is to outlive both the Application and any Environment that it is a member of.
func (p *pass) retainsClaim() bool {
	retention := p.app.Spec.ClaimRetentionPolicy
	return retention == v1alpha1.RetentionRetain || retention == "" && !p.isMember()
}

// isMember goes by the label, because a restore from a backup drops owner references.
func (p *pass) isMember() bool { return p.app.Labels[v1alpha1.LabelEnvironment] != "" }

func (p *pass) markRetained(claim *corev1.PersistentVolumeClaim) {
	if p.retainsClaim() {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, retainedAnnotation, "true")
	} else {
		delete(claim.Annotations, retainedAnnotation)
	}
}

// checkExistingClaim returns a problem if the Application was restored from a backup and its PVC has not been yet,
// or if it would make an Environment the owner of data that an earlier Application has retained.
func (p *pass) checkExistingClaim(ctx context.Context) error {
	live, err := children.Find[corev1.PersistentVolumeClaim](ctx, p.Children, p.app.Name)
	if err != nil {
		// Whether the PVC exists is unknown, so its record must stay as it is.
		p.restoreState.KeepData(p.app, "PersistentVolumeClaim", p.app.Name)
		return err
	}
	usedBefore := restore.HadData(p.app, "PersistentVolumeClaim", p.app.Name)
	if live != nil && live.Annotations[retainedAnnotation] != "" && p.isMember() && !p.retainsClaim() && !usedBefore {
		return health.Stalled(v1alpha1.ReasonNameTaken,
			"claim %s was retained by an earlier Application, and would be deleted with this Environment; "+
				"choose another name, delete the claim, or give the member claimRetentionPolicy: Retain", live.Name)
	}
	if problem := p.restoreState.TrackData(p.app, "PersistentVolumeClaim", p.app.Name, live != nil); problem != nil {
		return problem
	}
	return nil
}

// changedImmutableField returns the name of an immutable field that wanted sets to something other than live has, or "".
func changedImmutableField(wanted, live *corev1.PersistentVolumeClaimSpec) string {
	switch {
	case !slices.Equal(wanted.AccessModes, live.AccessModes):
		return "accessModes"
	case differs(wanted.StorageClassName, live.StorageClassName):
		return "storageClassName"
	case differs(wanted.VolumeMode, live.VolumeMode):
		return "volumeMode"
	case wanted.VolumeName != "" && wanted.VolumeName != live.VolumeName:
		return "volumeName"
	case differs(wanted.Selector, live.Selector):
		return "selector"
	case differs(wanted.DataSource, live.DataSource):
		return "dataSource"
	case differs(wanted.DataSourceRef, live.DataSourceRef):
		return "dataSourceRef"
	case differs(wanted.VolumeAttributesClassName, live.VolumeAttributesClassName):
		return "volumeAttributesClassName"
	}
	return ""
}

func differs[T any](wanted, live *T) bool {
	return wanted != nil && !equality.Semantic.DeepEqual(wanted, live)
}

// dropClaim handles a PVC that the spec no longer asks for. Depending on policy, it retains the PVC or marks it for
// deletion.
func (p *pass) dropClaim(ctx context.Context, policy children.Policy) error {
	status := &p.app.Status
	claim, err := children.Find[corev1.PersistentVolumeClaim](ctx, p.Children, p.app.Name)
	if err != nil {
		return err
	}
	// The PVC may have been retained by an earlier Application of this name. If this one never used it, it must not
	// delete it.
	used := claim != nil &&
		(status.PersistentVolumeClaimRef != nil || status.RetainedClaimRef != nil || metav1.IsControlledBy(claim, p.app))
	status.PersistentVolumeClaimRef = nil
	status.RetainedClaimRef = nil
	if !used || claim.DeletionTimestamp != nil {
		return nil
	}
	status.RetainedClaimRef = p.ref()
	if policy.Outlive {
		return p.Children.Adopt(ctx, claim, policy)
	}
	p.claimToDelete = claim
	return nil
}
