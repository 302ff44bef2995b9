package children

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// A user can hand an existing object over to Dormouse by setting AnnotationOwner on it. Such an object is only
// borrowed. It gets no owner reference, so the garbage collector never deletes it. A copy of the original is saved in
// an annotation, and giveback.go restores that copy once the owner no longer needs the object.

const (
	// originalAnnotation stores an original, as JSON.
	originalAnnotation = "dormouse.dev/original"
	// borrowerAnnotation stores the owner's UID for as long as the owner uses the object.
	borrowerAnnotation = "dormouse.dev/borrower"

	originalVersion = 1
)

// original is the object as it was when it was handed over. This is a stored format, so later releases must be able to
// read it.
type original struct {
	FormatVersion int             `json:"formatVersion"`
	Object        json.RawMessage `json:"object"`
}

// IsBorrowed reports whether object was handed over, and has yet to be given back.
func IsBorrowed(object metav1.Object) bool { return object.GetAnnotations()[originalAnnotation] != "" }

// HolderOf returns the UID of object's controller or, if it has none, of the owner that has borrowed it. It returns ""
// if there is neither.
func HolderOf(object metav1.Object) types.UID {
	if controller := metav1.GetControllerOfNoCopy(object); controller != nil {
		return controller.UID
	}
	return types.UID(object.GetAnnotations()[borrowerAnnotation])
}

// IsHandedOver reports whether object is a user's own and has not been borrowed yet. A child that was orphaned, or
// restored from a backup, also has AnnotationOwner, but it has our label or appliedAnnotation as well.
func IsHandedOver(object metav1.Object) bool {
	wasOurs := object.GetLabels()[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy || object.GetAnnotations()[appliedAnnotation] != ""
	return !wasOurs && HolderOf(object) == "" && !IsBorrowed(object)
}

func (s *Set) markBorrowed(object client.Object) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{borrowerAnnotation: string(s.owner.GetUID())}))
	object.SetOwnerReferences(slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), s.refersToOwner))
}

// borrow saves a copy of the user's object that has desired's name, and marks it as borrowed. It refuses a Service
// whose clients would be cut off.
func (s *Set) borrow(ctx context.Context, desired client.Object) error {
	// Read from the API server, because the cache drops some fields.
	live := EmptyLike(desired)
	if err := s.client.Live.Get(ctx, client.ObjectKeyFromObject(desired), live); err != nil {
		return health.Unobserved(describe(desired), err)
	}
	if !s.Owns(live) || !IsHandedOver(live) {
		return nil
	}
	if service, ok := live.(*corev1.Service); ok {
		if why := whyIncompatible(service, desired.(*corev1.Service)); why != "" {
			return health.Stalled(v1alpha1.ReasonNameTaken, "Service %s cannot be handed over, since %s", live.GetName(), why)
		}
	}
	whole, err := json.Marshal(live)
	if err != nil {
		return err
	}
	record, err := json.Marshal(original{FormatVersion: originalVersion, Object: whole})
	if err != nil {
		return err
	}
	return s.Patch(ctx, live, func() {
		live.SetAnnotations(labels.Merge(live.GetAnnotations(), labels.Set{originalAnnotation: string(record)}))
		s.Mark(live, Policy{})
	})
}

// whyIncompatible says why turning a user's Service into desired would cut its clients off, and what to do about it. It returns
// "" if the change is safe.
func whyIncompatible(existing, desired *corev1.Service) string {
	switch {
	case existing.Spec.Type == corev1.ServiceTypeExternalName:
		return "it is an ExternalName, which has no address to serve; choose another name"
	case existing.Spec.ClusterIP == corev1.ClusterIPNone && desired.Spec.ClusterIP != corev1.ClusterIPNone:
		return "it is headless: its clients connect to pods, so nothing could hold them or wake it; choose another name"
	case existing.Spec.Type != corev1.ServiceTypeClusterIP && existing.Spec.Type != cmp.Or(desired.Spec.Type, corev1.ServiceTypeClusterIP):
		return fmt.Sprintf("it is a %s, and would lose its outside address; set service.type to that", existing.Spec.Type)
	}
	for _, port := range existing.Spec.Ports {
		same := func(other corev1.ServicePort) bool {
			return other.Port == port.Port && cmp.Or(other.Protocol, corev1.ProtocolTCP) == port.Protocol
		}
		at := slices.IndexFunc(desired.Spec.Ports, same)
		if at < 0 {
			return fmt.Sprintf("its port %d/%s would lead nowhere; add that to service.ports", port.Port, port.Protocol)
		}
		if name := desired.Spec.Ports[at].Name; name != "" && port.Name != "" && name != port.Name {
			return fmt.Sprintf("its port %d would lose the name %s, which an Ingress may use; give it that name in service.ports",
				port.Port, port.Name)
		}
	}
	return ""
}

// release ends the owner's use of a borrowed object. The give-back controller then restores it.
func (s *Set) release(ctx context.Context, borrowed client.Object) error {
	borrowed = borrowed.DeepCopyObject().(client.Object)
	return client.IgnoreNotFound(s.Patch(ctx, borrowed, func() {
		borrowed.SetAnnotations(withoutKey(borrowed.GetAnnotations(), borrowerAnnotation))
	}))
}
