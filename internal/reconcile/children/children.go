// Package children applies and prunes the objects that a reconciler wants. It writes only when something has changed,
// and it changes or deletes only objects that provably belong to the owner.
package children

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// FieldOwner is the field manager of every write.
const FieldOwner = client.FieldOwner(kube.FieldManager)

// noSuchVersion makes an apply create-only. No stored object has this resource version, so the apply conflicts if the
// object exists. The API server ignores the version if it does not.
const noSuchVersion = "1"

// Client reads from a cache, which for some kinds has only the objects with our label.
type Client struct {
	client.Client
	// Live reads from the API server, and so also sees objects that Dormouse does not own.
	Live client.Reader
	// Owners, if set, is used in place of Live to read the owner and its parent. It is for a Live that may read only the children.
	Owners client.Reader
}

// Set is the children of one owner, during one reconcile.
type Set struct {
	client Client
	owner  client.Object
	kind   schema.GroupVersionKind
	wanted map[wantedKey]bool
	// incomplete is set once a child could not be applied.
	incomplete bool
}

type wantedKey struct {
	kind reflect.Type
	name string
}

// Of returns the children of owner, which must be one of our kinds.
func (c Client) Of(owner client.Object) *Set {
	return &Set{client: c, owner: owner, kind: v1alpha1.GroupVersion.WithKind(KindOf(owner)), wanted: map[wantedKey]bool{}}
}

// KindOf returns an object's kind. It uses the Go type, because the TypeMeta of a typed object is often empty.
func KindOf(object client.Object) string {
	if untyped, ok := object.(*unstructured.Unstructured); ok {
		return untyped.GetKind()
	}
	return reflect.TypeOf(object).Elem().Name()
}

// Policy changes how a child is managed. With the zero value, the child is applied on every reconcile and is garbage
// collected with its owner.
type Policy struct {
	// WriteOnce creates the child, and afterwards updates only its owner reference, label and owner annotation.
	WriteOnce bool
	// Outlive leaves out the owner reference, so that nothing but Delete removes the child.
	Outlive bool
	// OwnedByParent, with Outlive, gives the child an owner reference to its owner's own controller, if that is
	// of one of Dormouse's kinds. The garbage collector then deletes the child with that object.
	OwnedByParent bool
	// GiveBack lets a user hand an existing object over. It is later restored to its original state instead of being
	// deleted.
	GiveBack bool
}

// Find returns the owner's child of that name, or nil if the cache has none.
func Find[T any, Object interface {
	*T
	client.Object
}](ctx context.Context, s *Set, name string) (Object, error) {
	child := Object(new(T))
	err := s.client.Get(ctx, client.ObjectKey{Namespace: s.owner.GetNamespace(), Name: name}, child)
	if err != nil || !s.Owns(child) {
		return nil, health.Unobserved(KindOf(child)+" "+name, client.IgnoreNotFound(err))
	}
	return child, nil
}

// Apply creates or updates the child with server-side apply, and overwrites desired with the stored object. If desired
// has a resource version, the write fails with a conflict unless the child still has that version.
func (s *Set) Apply(ctx context.Context, desired client.Object, policy Policy) error {
	s.wanted[wantedKey{reflect.TypeOf(desired), desired.GetName()}] = true
	desired.SetNamespace(s.owner.GetNamespace())
	err := s.apply(ctx, desired, policy)
	s.incomplete = s.incomplete || err != nil
	return explain(desired, err)
}

func (s *Set) apply(ctx context.Context, desired client.Object, policy Policy) error {
	s.Mark(desired, policy)
	live := EmptyLike(desired)
	err := s.client.Get(ctx, client.ObjectKeyFromObject(desired), live)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved(describe(desired), err)
	}
	switch {
	case err != nil && desired.GetResourceVersion() != "":
		return apierrors.NewConflict(
			schema.GroupResource{Resource: KindOf(desired)},
			desired.GetName(),
			errors.New("it has just been deleted"),
		)
	case err != nil:
		return s.create(ctx, desired, policy)
	case !s.Owns(live):
		return s.nameTaken(live)
	case !s.isMarked(live, policy):
		return s.adopt(ctx, live, desired, policy)
	}
	if IsBorrowed(live) {
		s.markBorrowed(desired)
		// A borrowed object has no owner reference, so Argo CD would prune it if it had our instance label.
		desired.SetLabels(withoutKey(desired.GetLabels(), labelInstance))
	}
	if !policy.WriteOnce && live.GetDeletionTimestamp() == nil {
		fields, err := s.fieldsOf(desired)
		if err != nil {
			return err
		}
		if !upToDate(live, fields) {
			return s.write(ctx, desired, fields, cmp.Or(desired.GetResourceVersion(), live.GetResourceVersion()))
		}
	}
	reflect.ValueOf(desired).Elem().Set(reflect.ValueOf(live).Elem())
	return nil
}

// create creates a child that is not in the cache. If the name is taken after all, it reads the existing object from
// the API server, and adopts it or reports the clash.
func (s *Set) create(ctx context.Context, desired client.Object, policy Policy) error {
	write := func(version string) error {
		// A child that is never applied again needs no apply entry in managedFields, and a plain create costs the API
		// server much less.
		if policy.WriteOnce {
			return s.client.Create(ctx, desired, FieldOwner)
		}
		fields, err := s.fieldsOf(desired)
		if err != nil {
			return err
		}
		return s.write(ctx, desired, fields, version)
	}
	err := write(noSuchVersion)
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		return err
	}
	live := EmptyLike(desired)
	switch liveErr := s.client.Live.Get(ctx, client.ObjectKeyFromObject(desired), live); {
	case apierrors.IsNotFound(liveErr):
		return write("")
	case liveErr != nil:
		return health.Unobserved(describe(desired), liveErr)
	case !s.Owns(live):
		return s.nameTaken(live)
	case !s.isMarked(live, policy):
		return s.adopt(ctx, live, desired, policy)
	}
	return err
}

func (s *Set) write(ctx context.Context, into client.Object, fields object, version string) error {
	(&unstructured.Unstructured{Object: fields}).SetResourceVersion(version)
	body, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return s.client.Patch(ctx, into, client.RawPatch(types.ApplyPatchType, body), FieldOwner, client.ForceOwnership)
}

// Patch sends the changes that edit makes to a child, provided that nobody else has changed it.
// It is for the few fields of a WriteOnce child that can change.
func (s *Set) Patch(ctx context.Context, child client.Object, edit func()) error {
	before := child.DeepCopyObject().(client.Object)
	edit()
	if equality.Semantic.DeepEqual(before, child) {
		return nil
	}
	patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	return explain(child, s.client.Patch(ctx, child, patch, FieldOwner))
}

// explain adds the child's name to err. If the API server rejected the child, it returns a stalled Problem, because
// retrying would not help.
func explain(child client.Object, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return health.Stalled(v1alpha1.ReasonChildRefused,
			"%v; correct the spec or, if that field cannot change, delete %s to have it made anew",
			err, describe(child)).From(err)
	case apierrors.IsForbidden(err):
		return health.Stalled(v1alpha1.ReasonChildRefused, "%v; change the spec, or ask an administrator about that quota or policy",
			err).From(err)
	}
	return fmt.Errorf("writing %s: %w", describe(child), err)
}

func describe(object client.Object) string { return KindOf(object) + " " + object.GetName() }

// EmptyLike returns a new object of the same kind.
func EmptyLike(object client.Object) client.Object {
	if untyped, ok := object.(*unstructured.Unstructured); ok {
		return untyped.NewEmptyInstance().(client.Object)
	}
	return reflect.New(reflect.TypeOf(object).Elem()).Interface().(client.Object)
}
