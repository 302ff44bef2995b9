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

// An object that a user hands over, by setting AnnotationOwner, is only borrowed. It gets no owner reference,
// so the garbage collector never deletes it, and it carries a record of how it was, by which it is given back.

const (
	// originalAnnotation holds an original, as JSON.
	originalAnnotation = "dormouse.dev/original"
	// borrowerAnnotation holds the UID of the owner, for as long as that wants the object.
	borrowerAnnotation = "dormouse.dev/borrower"

	originalVersion = 1
)

// original is a stored format: an object as it was handed over.
type original struct {
	FormatVersion int             `json:"formatVersion"`
	Object        json.RawMessage `json:"object"`
}

// IsBorrowed reports whether object was handed over, and has yet to be given back.
func IsBorrowed(object metav1.Object) bool { return object.GetAnnotations()[originalAnnotation] != "" }

// HolderOf returns the UID of what controls object or has borrowed it, or "".
func HolderOf(object metav1.Object) types.UID {
	if controller := metav1.GetControllerOfNoCopy(object); controller != nil {
		return controller.UID
	}
	return types.UID(object.GetAnnotations()[borrowerAnnotation])
}

// isHandedOver tells a user's object from a child of ours that was orphaned or restored, which has our marks.
func isHandedOver(object metav1.Object) bool {
	wasOurs := object.GetLabels()[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy || object.GetAnnotations()[appliedAnnotation] != ""
	return !wasOurs && HolderOf(object) == "" && !IsBorrowed(object)
}

func (s *Set) markBorrowed(object client.Object) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{borrowerAnnotation: string(s.owner.GetUID())}))
	object.SetOwnerReferences(slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), s.refersToOwner))
}

// borrow takes the object that has desired's name, unless it could not do desired's job.
func (s *Set) borrow(ctx context.Context, desired client.Object) error {
	// The cache leaves out parts of it.
	live := emptyLike(desired)
	if err := s.client.Live.Get(ctx, client.ObjectKeyFromObject(desired), live); err != nil {
		return health.Unobserved(describe(desired), err)
	}
	if !s.Owns(live) || !isHandedOver(live) {
		return nil
	}
	if service, ok := live.(*corev1.Service); ok {
		if why := unfit(service, desired.(*corev1.Service)); why != "" {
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

// unfit says, with a remedy, why turning a user's Service into desired would cut its clients off, or returns "".
func unfit(theirs, desired *corev1.Service) string {
	switch {
	case theirs.Spec.Type == corev1.ServiceTypeExternalName:
		return "it is an ExternalName, which has no address to serve; choose another name"
	case theirs.Spec.ClusterIP == corev1.ClusterIPNone && desired.Spec.ClusterIP != corev1.ClusterIPNone:
		return "it is headless: its clients connect to pods, so nothing could hold them or wake it; choose another name"
	case theirs.Spec.Type != corev1.ServiceTypeClusterIP && theirs.Spec.Type != cmp.Or(desired.Spec.Type, corev1.ServiceTypeClusterIP):
		return fmt.Sprintf("it is a %s, and would lose its outside address; set service.type to that", theirs.Spec.Type)
	}
	for _, port := range theirs.Spec.Ports {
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

// release ends the owner's use of a borrowed object, which is then given back.
func (s *Set) release(ctx context.Context, borrowed client.Object) error {
	borrowed = borrowed.DeepCopyObject().(client.Object)
	return client.IgnoreNotFound(s.Patch(ctx, borrowed, func() {
		borrowed.SetAnnotations(withoutKey(borrowed.GetAnnotations(), borrowerAnnotation))
	}))
}
