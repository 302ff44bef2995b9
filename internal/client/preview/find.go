package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// defaultClass names the class that is taken when a user may use several.
const defaultClass = "default"

// Query says which preview a user means.
type Query struct {
	// Name is as the user typed it: a branch, or a short name. If it is empty, Namespace names the preview.
	Name, Namespace string
	// Class is empty unless the user has named one.
	Class string
	User  string
}

// NameOf returns what the commands call a Preview.
func NameOf(preview *v1alpha1.Preview) string { return cmp.Or(preview.Spec.ShortName, preview.Name) }

// List returns all Previews.
func List(ctx context.Context, api client.Reader) ([]v1alpha1.Preview, error) {
	var list v1alpha1.PreviewList
	err := api.List(ctx, &list)
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("you may not use previews; ask an administrator to add you to the subjects of a PreviewClass: %w", err)
	}
	return list.Items, err
}

// Find returns the preview that a user means, or nil. Another user's is meant only by its namespace, or by naming its class:
// two teams may both have a pr-412, and neither must remove the other's. Name never stands for a namespace, since a branch may
// be called like one.
func (q Query) Find(all []v1alpha1.Preview) (*v1alpha1.Preview, error) {
	found := slices.DeleteFunc(slices.Clone(all), func(preview v1alpha1.Preview) bool { return !q.means(&preview) })
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return &found[0], nil
	}
	return nil, fmt.Errorf("there are several previews called %s, in the namespaces %s; choose one with --class",
		ShortName(q.Name), strings.Join(q.Namesakes(found), " and "))
}

func (q Query) means(preview *v1alpha1.Preview) bool {
	switch {
	case q.Name == "":
		return preview.Name == q.Namespace
	case NameOf(preview) != ShortName(q.Name) && NameOf(preview) != q.Name:
		return false
	case q.Class != "":
		return q.Class == string(preview.Spec.ClassName)
	}
	// One that a label has made has no owner.
	return preview.Spec.Owner == q.User || preview.Spec.Owner == ""
}

// Namesakes returns the namespaces of all previews that have the short name.
func (q Query) Namesakes(all []v1alpha1.Preview) (namespaces []string) {
	for _, preview := range all {
		if NameOf(&preview) == ShortName(q.Name) {
			namespaces = append(namespaces, preview.Name)
		}
	}
	return namespaces
}

// New returns the Preview that does not exist yet.
func (q Query) New(ctx context.Context, api client.Client) (*v1alpha1.Preview, error) {
	class, err := q.chooseClass(ctx, api)
	if err != nil {
		return nil, err
	}
	preview := &v1alpha1.Preview{Spec: v1alpha1.PreviewSpec{
		ShortName: ShortName(q.Name),
		ClassName: v1alpha1.ObjectName(class.Name),
		Owner:     q.User,
	}}
	preview.Name = cmp.Or(class.Spec.Prefix, v1alpha1.DefaultPreviewPrefix) + preview.Spec.ShortName
	return preview, nil
}

// chooseClass returns an empty class for a preview that is to have none.
func (q Query) chooseClass(ctx context.Context, api client.Client) (none v1alpha1.PreviewClass, _ error) {
	var classes v1alpha1.PreviewClassList
	if err := api.List(ctx, &classes); err != nil && !apierrors.IsForbidden(err) {
		return none, err
	}
	var usable []v1alpha1.PreviewClass
	var names []string
	for _, class := range classes.Items {
		use := authorizationv1.ResourceAttributes{
			Verb:     "use",
			Group:    v1alpha1.GroupVersion.Group,
			Resource: "previewclasses",
			Name:     class.Name,
		}
		isAllowed, err := may(ctx, api, use)
		if err != nil {
			return none, err
		}
		if isAllowed && class.Name == cmp.Or(q.Class, defaultClass) {
			return class, nil
		}
		if isAllowed {
			usable = append(usable, class)
			names = append(names, class.Name)
		}
	}
	if q.Class != "" {
		return none, fmt.Errorf("there is no PreviewClass %s that you may use; ask an administrator to add you to its subjects", q.Class)
	}
	if len(usable) == 0 {
		return none, nil
	}
	// An administrator may use every class, and would not expect to use up some team's.
	isAdministrator, err := may(ctx, api, authorizationv1.ResourceAttributes{Verb: "delete", Resource: "namespaces"})
	switch {
	case err != nil || isAdministrator:
		return none, err
	case len(usable) > 1:
		return none, fmt.Errorf("you may use the classes %s; choose one with --class", strings.Join(names, " and "))
	}
	return usable[0], nil
}

func may(ctx context.Context, api client.Client, action authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action}}
	err := api.Create(ctx, review)
	return review.Status.Allowed, err
}
