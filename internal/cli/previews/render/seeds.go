package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/internal/reconcile/volumes"
)

// claim is a PersistentVolumeClaim among the rendered objects, or one of a StatefulSet's templates for them.
type claim struct {
	object fields
	// set names the StatefulSet, if there is one.
	set string
}

func (c claim) name() string { return text(c.object, "metadata", "name") }

// String returns the name under which --seed knows it for certain.
func (c claim) String() string { return strings.TrimPrefix(c.set+"/"+c.name(), "/") }

func claimsOf(documents []*manifest.Document) (claims []claim) {
	for _, document := range documents {
		switch kindOf(document) {
		case "PersistentVolumeClaim":
			claims = append(claims, claim{object: document.Object})
		case "StatefulSet.apps":
			for _, template := range objects(list(document.Object, "spec", "volumeClaimTemplates")) {
				claims = append(claims, claim{object: template, set: document.GetName()})
			}
		}
	}
	return claims
}

// seedClaims makes the claims that Seeds names start as copies.
func (a *Adapter) seedClaims(ctx context.Context, documents []*manifest.Document) error {
	if len(a.Preview.Spec.Seeds) == 0 {
		return nil
	}
	claims := claimsOf(documents)
	seedOf := map[string]v1alpha1.NamespacedRef{}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(a.Seeds)) {
		matches := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.String() != name })
		if len(matches) == 0 {
			matches = slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.name() != name })
		}
		if len(matches) != 1 {
			problems = append(problems, fmt.Errorf("--seed %s: name exactly one of the claims %v", name, claims))
			continue
		}
		seedOf[matches[0].String()] = a.Seeds[name]
	}
	for _, c := range claims {
		if err := a.seed(ctx, c, seedOf[c.String()]); err != nil {
			problems = append(problems, fmt.Errorf("the claim %s: %w", c, err))
		}
	}
	return errors.Join(problems...)
}

// seed gives c the source wanted, which may be the zero value. A claim's source, class and size cannot change, so one that has
// started as a copy keeps those, whatever has become of its seed or of the flag.
func (a *Adapter) seed(ctx context.Context, c claim, wanted v1alpha1.NamespacedRef) error {
	live, err := a.liveSpec(ctx, c)
	if err != nil {
		return err
	}
	if live != nil {
		former, isSeeded := volumes.SeedOf(live)
		if wanted.Name != "" && wanted != former {
			return fmt.Errorf("it exists, and did not start as a copy of %s; to start again, first run dormouse preview down", wanted)
		}
		if isSeeded {
			c.copyFrom(former, ptr.Deref(live.StorageClassName, ""), *live.Resources.Requests.Storage())
		}
		return nil
	}
	if wanted.Name == "" {
		return nil
	}
	found := slices.IndexFunc(a.Preview.Status.Seeds, func(seed v1alpha1.SeedStatus) bool { return seed.NamespacedRef == wanted })
	if found < 0 {
		return fmt.Errorf("the controller has not looked at %s; run this again", wanted)
	}
	seed := a.Preview.Status.Seeds[found]
	size, err := resource.ParseQuantity(seed.Size)
	if seed.Problem != "" || err != nil {
		return fmt.Errorf("%s cannot be copied: %s", wanted, cmp.Or(seed.Problem, "it has no size"))
	}
	c.copyFrom(wanted, seed.StorageClassName, size)
	return nil
}

// liveSpec returns nil if the claim does not exist yet.
func (a *Adapter) liveSpec(ctx context.Context, c claim) (*corev1.PersistentVolumeClaimSpec, error) {
	name := c.name()
	if c.set != "" {
		var set appsv1.StatefulSet
		if err := a.API.Get(ctx, client.ObjectKey{Namespace: a.Preview.Name, Name: c.set}, &set); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		for _, template := range set.Spec.VolumeClaimTemplates {
			if template.Name == name {
				return &template.Spec, nil
			}
		}
		// Its claims outlive it.
		name += "-" + c.set + "-0"
	}
	var live corev1.PersistentVolumeClaim
	if err := a.API.Get(ctx, client.ObjectKey{Namespace: a.Preview.Name, Name: name}, &live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &live.Spec, nil
}

func (c claim) copyFrom(seed v1alpha1.NamespacedRef, class string, leastSize resource.Quantity) {
	source := volumes.SeedSource(seed)
	spec := child(c.object, "spec")
	delete(spec, "dataSource")
	spec["dataSourceRef"] = fields{"apiGroup": *source.APIGroup, "kind": source.Kind, "name": source.Name}
	spec["storageClassName"] = class
	requests := child(child(spec, "resources"), "requests")
	if size, err := resource.ParseQuantity(fmt.Sprint(requests["storage"])); err != nil || size.Cmp(leastSize) < 0 {
		requests["storage"] = leastSize.String()
	}
	mergeMetadata(c.object, "labels", map[string]string{v1alpha1.LabelSeeded: "true"})
}
