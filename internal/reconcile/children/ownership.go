package children

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// ownerKey returns the value of AnnotationOwner on the owner's children.
func (s *Set) ownerKey() string { return kube.Key(s.kind.Kind, s.owner.GetName()) }

// refersToOwner compares kind and name, but not UID. It therefore also matches an earlier object of the same name,
// which must have been deleted because names are unique.
func (s *Set) refersToOwner(ref metav1.OwnerReference) bool {
	return ref.Kind == s.kind.Kind && ref.Name == s.owner.GetName() && strings.HasPrefix(ref.APIVersion, s.kind.Group+"/")
}

// Owns reports whether object belongs to the owner. Either its controller reference has the owner's UID, or its
// AnnotationOwner names the owner and no other existing object controls it.
func (s *Set) Owns(object client.Object) bool {
	controller := metav1.GetControllerOfNoCopy(object)
	if controller != nil && controller.UID == s.owner.GetUID() {
		return true
	}
	return object.GetAnnotations()[v1alpha1.AnnotationOwner] == s.ownerKey() && (controller == nil || s.refersToOwner(*controller))
}

// Mark sets the label, the annotation and the owner reference that identify object as the owner's child.
func (s *Set) Mark(object client.Object, policy Policy) {
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy}))
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{v1alpha1.AnnotationOwner: s.ownerKey()}))
	if IsBorrowed(object) {
		s.markBorrowed(object)
		return
	}
	refs := slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), s.refersToOwner)
	if policy.Outlive {
		if hasOurInstanceLabel(object) {
			object.SetLabels(withoutKey(object.GetLabels(), labelInstance))
		}
		refs = append(slices.DeleteFunc(refs, isOurs), s.parentRefs(policy)...)
	} else {
		refs = append(refs, *metav1.NewControllerRef(s.owner, s.kind))
	}
	object.SetOwnerReferences(refs)
}

// isOurs reports whether ref refers to one of Dormouse's kinds.
func isOurs(ref metav1.OwnerReference) bool {
	return strings.HasPrefix(ref.APIVersion, v1alpha1.GroupVersion.Group+"/")
}

// ParentOf returns object's controller if that is of one of Dormouse's kinds, and otherwise nil.
func ParentOf(object metav1.Object) *metav1.OwnerReference {
	if controller := metav1.GetControllerOfNoCopy(object); controller != nil && isOurs(*controller) {
		return controller
	}
	return nil
}

// parentRefs returns the owner references of a child that outlives its owner.
func (s *Set) parentRefs(policy Policy) []metav1.OwnerReference {
	parent := ParentOf(s.owner)
	if parent == nil || !policy.OwnedByParent {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: parent.APIVersion, Kind: parent.Kind, Name: parent.Name, UID: parent.UID}}
}

// Disown removes what Mark has set, so that Dormouse no longer manages the child.
func (s *Set) Disown(ctx context.Context, child client.Object) error {
	return s.Patch(ctx, child, func() {
		child.SetOwnerReferences(slices.DeleteFunc(child.GetOwnerReferences(), s.refersToOwner))
		delete(child.GetAnnotations(), v1alpha1.AnnotationOwner)
		delete(child.GetLabels(), v1alpha1.LabelManagedBy)
	})
}

// isMarked reports whether object already has everything that Mark would set.
func (s *Set) isMarked(object client.Object, policy Policy) bool {
	referenced := HolderOf(object) == s.owner.GetUID()
	if policy.Outlive {
		notOurs := func(ref metav1.OwnerReference) bool { return !isOurs(ref) }
		ours := slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), notOurs)
		referenced = !slices.ContainsFunc(object.GetOwnerReferences(), s.refersToOwner) &&
			slices.Equal(ours, s.parentRefs(policy)) &&
			!hasOurInstanceLabel(object)
	}
	return referenced &&
		object.GetLabels()[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy &&
		object.GetAnnotations()[v1alpha1.AnnotationOwner] == s.ownerKey()
}

// Adopt marks an existing child again, if it has lost its marks or its policy has changed.
func (s *Set) Adopt(ctx context.Context, child client.Object, policy Policy) error {
	if s.isMarked(child, policy) {
		return nil
	}
	if err := s.confirmOwners(ctx, policy); err != nil {
		return err
	}
	return s.Patch(ctx, child, func() { s.Mark(child, policy) })
}

// confirmOwners asks the API server about every object that Mark would refer to. One of them may just have been deleted
// with --cascade=orphan, which the cache does not show yet. A reference to it would have the child garbage collected
// after all.
func (s *Set) confirmOwners(ctx context.Context, policy Policy) error {
	if err := s.confirm(ctx, s.kind, s.owner); err != nil {
		return err
	}
	for _, ref := range s.parentRefs(policy) {
		parent := &metav1.ObjectMeta{Namespace: s.owner.GetNamespace(), Name: ref.Name, UID: ref.UID}
		if err := s.confirm(ctx, schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind), parent); err != nil {
			return err
		}
	}
	return nil
}

// confirm returns a conflict if the object has been deleted since it was seen.
func (s *Set) confirm(ctx context.Context, kind schema.GroupVersionKind, seen metav1.Object) error {
	live := &metav1.PartialObjectMetadata{}
	live.SetGroupVersionKind(kind)
	key := client.ObjectKey{Namespace: seen.GetNamespace(), Name: seen.GetName()}
	if err := cmp.Or(s.client.Owners, s.client.Live).Get(ctx, key, live); client.IgnoreNotFound(err) != nil {
		return health.Unobserved(kind.Kind+" "+key.Name, err)
	}
	if live.UID != seen.GetUID() || !live.DeletionTimestamp.Equal(seen.GetDeletionTimestamp()) {
		return apierrors.NewConflict(schema.GroupResource{Resource: kind.Kind}, key.Name, errors.New("it has just been deleted"))
	}
	return nil
}

// adopt marks live as the owner's child, or borrows it. It then returns a conflict to force another reconcile,
// because the caller may have built desired on the assumption that no child existed.
func (s *Set) adopt(ctx context.Context, live, desired client.Object, policy Policy) error {
	if err := s.confirmOwners(ctx, policy); err != nil {
		return err
	}
	var err error
	if policy.GiveBack && IsHandedOver(live) {
		err = s.borrow(ctx, desired)
	} else {
		err = s.Patch(ctx, live, func() { s.Mark(live, policy) })
	}
	if err != nil {
		return err
	}
	return apierrors.NewConflict(schema.GroupResource{Resource: KindOf(live)}, live.GetName(), errors.New("it has just been taken back"))
}

// nameTaken returns the Problem for an object that has a child's name, but does not belong to the owner.
func (s *Set) nameTaken(unowned client.Object) error {
	if controller := kube.ControllerKey(unowned); controller != "" {
		return health.Stalled(v1alpha1.ReasonNameTaken, "%s already exists and belongs to %s; choose another name",
			describe(unowned), controller)
	}
	return health.Stalled(v1alpha1.ReasonNameTaken,
		"%s already exists and is not ours; choose another name, delete it, or hand it over with: "+
			"kubectl annotate --overwrite -n %s %s %s %s=%s",
		describe(unowned),
		unowned.GetNamespace(),
		strings.ToLower(KindOf(unowned)),
		unowned.GetName(),
		v1alpha1.AnnotationOwner,
		s.ownerKey())
}
