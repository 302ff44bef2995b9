package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/console/rbac"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

const (
	// rightsRecheck is how often a stream checks that its reader may still read it, and how long an answer is kept.
	rightsRecheck = 3 * time.Second
	keptAnswers   = 1000
)

// rights says what a caller may do. It decides what a page offers and what the shared cache shows them. Actions need no such
// check, because the API server makes its own.
type rights interface {
	allows(context.Context, authorizationv1.ResourceAttributes) bool
}

// action describes a verb on one of our kinds. After a slash, kind may have a subresource.
func action(verb, kind, namespace, name string) authorizationv1.ResourceAttributes {
	kind, subresource, _ := strings.Cut(kind, "/")
	return authorizationv1.ResourceAttributes{
		Verb:        verb,
		Group:       v1alpha1.GroupVersion.Group,
		Resource:    kinds.Named(kind).Resource(),
		Subresource: subresource,
		Namespace:   namespace,
		Name:        name,
	}
}

// askedRights asks the API server about a user's own kubeconfig.
type askedRights struct {
	cluster *remote.Cluster
	answers *cache.LRUExpireCache
}

func newAskedRights(cluster *remote.Cluster) askedRights {
	return askedRights{cluster, cache.NewLRUExpireCache(keptAnswers)}
}

// allows is true if the API server does not answer, so that the action shows that error.
func (r askedRights) allows(ctx context.Context, action authorizationv1.ResourceAttributes) bool {
	if answer, known := r.answers.Get(action); known {
		return answer.(bool)
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: new(action)}}
	if err := r.cluster.Create(ctx, review); err != nil {
		return true
	}
	r.answers.Add(action, review.Status.Allowed, rightsRecheck)
	return review.Status.Allowed
}

// watchedRights are those of a person in the shared console.
type watchedRights struct {
	rules  *rbac.Rules
	person rbac.Person
}

func (r watchedRights) allows(_ context.Context, action authorizationv1.ResourceAttributes) bool {
	return r.allowsNow(action)
}

func (r watchedRights) allowsNow(action authorizationv1.ResourceAttributes) bool {
	return r.rules.Allows(r.person, action)
}

func (r watchedRights) sees(of scope) bool {
	return r.allowsNow(action("list", of.Kind, of.Namespace, ""))
}

func (r watchedRights) seesAnyKind(namespace string) bool {
	return slices.ContainsFunc(shown, func(k kind) bool { return r.sees(scope{k.name(), namespace}) && (namespace == "" || !k.isGlobal) })
}

// namespaces returns those in which the person has a role of their own that shows them something.
func (r watchedRights) namespaces() []string {
	return slices.DeleteFunc(r.rules.Namespaces(r.person), func(namespace string) bool { return !r.seesAnyKind(namespace) })
}

// home returns the namespace in which a form offers to create things.
func (r watchedRights) home() string {
	for _, namespace := range r.namespaces() {
		if r.allowsNow(action("create", "Environment", namespace, "")) || r.allowsNow(action("create", "Flow", namespace, "")) {
			return namespace
		}
	}
	return "default"
}

// canCreate lists the kinds that the overview may offer to create in a namespace.
func (c *caller) canCreate(request *http.Request) ([]string, error) {
	return slices.DeleteFunc([]string{"Environment", "Flow"}, func(kind string) bool {
		return !c.rights.allows(request.Context(), action("create", kind, request.PathValue("namespace"), ""))
	}), nil
}

// needs returns, by the name that pages use, what each action on object takes.
func (c *caller) needs(object v1alpha1.Object) map[string]authorizationv1.ResourceAttributes {
	kind, namespace := children.KindOf(object), object.GetNamespace()
	on := func(verb, subresource string) authorizationv1.ResourceAttributes {
		return action(verb, kind+"/"+subresource, namespace, object.GetName())
	}
	needs := map[string]authorizationv1.ResourceAttributes{
		"delete": on("delete", ""),
		"logs":   {Verb: "get", Resource: "pods", Subresource: "log", Namespace: namespace},
	}
	if kinds.Of(object).Sleeps() {
		needs["power"] = on("patch", "status")
	}
	// These need programs on the user's machine.
	isLocal := c.kubeconfig != nil
	switch object.(type) {
	case *v1alpha1.Environment, *v1alpha1.Preview:
		needs["extend"] = on("patch", "")
	case *v1alpha1.Instance:
		needs["logs"] = on("create", "log")
		needs["terminal"] = on("create", "console")
		needs["snapshot"] = action("create", "Snapshot", namespace, "")
		needs["restore"] = on("patch", "")
	case *v1alpha1.Flow:
		needs["save"] = on("update", "")
		needs["fire"] = action("create", "FlowSignal", namespace, "")
	case *v1alpha1.RedroidInstance:
		if isLocal {
			needs["screen"] = on("create", "connect")
		}
	case *v1alpha1.Devenv:
		if isLocal {
			needs["kubeconfig"] = authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: namespace}
		}
	case *v1alpha1.Fleet, *v1alpha1.PreviewClass, *v1alpha1.FlowModule:
		// Much else depends on these, so they are not deleted with a click.
		delete(needs, "delete")
	}
	return needs
}

// allowed returns the actions on object that the caller may take.
func (c *caller) allowed(ctx context.Context, object v1alpha1.Object) []string {
	names := []string{}
	for name, need := range c.needs(object) {
		if c.rights.allows(ctx, need) {
			names = append(names, name)
		}
	}
	// RBAC lets every user of previews change any of them, and an admission policy keeps each to their own.
	if _, isPreview := object.(*v1alpha1.Preview); isPreview && slices.Contains(names, "delete") {
		if err := c.Cluster.Delete(ctx, object.DeepCopyObject().(client.Object), client.DryRunAll); apierrors.IsForbidden(err) {
			return []string{}
		}
	}
	return names
}

// whileAllowed returns a context that ends once the caller may no longer take an action on object. The API server checks only
// when a stream is opened.
func (c *caller) whileAllowed(ctx context.Context, name string, object v1alpha1.Object) (_ context.Context, stop func()) {
	need := c.needs(object)[name]
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for pause(ctx, rightsRecheck); ctx.Err() == nil; pause(ctx, rightsRecheck) {
			if !c.rights.allows(ctx, need) {
				cancel(httpError{http.StatusForbidden, fmt.Sprintf("your right to the %s has been withdrawn", name)})
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// causeOr returns the reason for which whileAllowed ended ctx, or else err.
func causeOr(ctx context.Context, err error) error {
	if withdrawn, ok := errors.AsType[httpError](context.Cause(ctx)); ok {
		return withdrawn
	}
	return err
}
