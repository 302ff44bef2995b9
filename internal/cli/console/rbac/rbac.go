// Package rbac answers what a person may do, from a watch of the cluster's roles and bindings.
//
// The shared console acts as the person, so the API server has the last word on every action. But the console also has one
// cache of objects for everyone, and must know who may see which. Asking the API server would take a request for each person,
// kind and namespace, over and over. From a watch, the answer costs nothing, and changes as soon as a right is withdrawn.
package rbac

import (
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Person is a user of the cluster.
type Person struct {
	Name   string
	Groups []string
}

// subjects returns the keys under which bindings to the person are indexed.
func (p Person) subjects() []string {
	keys := []string{kube.Key(rbacv1.UserKind, p.Name), kube.Key(rbacv1.GroupKind, "system:authenticated")}
	for _, group := range p.Groups {
		keys = append(keys, kube.Key(rbacv1.GroupKind, group))
	}
	return keys
}

// Bindings are indexed by each subject, and by "NAMESPACE/" before each subject.
const subjectIndex = "subject"

// Rules is the cluster's RBAC.
type Rules struct {
	roles, clusterRoles, bindings, clusterBindings cache.Indexer
}

// Watch returns once it has read all roles and bindings. It calls changed after each change, until ctx is cancelled.
func Watch(ctx context.Context, config *rest.Config, changed func()) (*Rules, error) {
	api, err := rbacv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	var synced []cache.InformerSynced
	watch := func(resource string, kind runtime.Object) cache.Indexer {
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(api.RESTClient(), resource, "", fields.Everything()),
			ObjectType:    kind,
			Indexers:      cache.Indexers{subjectIndex: subjectsOf},
			Transform:     kube.Transform(func(object client.Object) { object.SetAnnotations(nil) }),
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc:    func(any) { changed() },
				UpdateFunc: func(any, any) { changed() },
				DeleteFunc: func(any) { changed() },
			},
		})
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
		return store.(cache.Indexer)
	}
	rules := &Rules{
		roles:           watch("roles", &rbacv1.Role{}),
		clusterRoles:    watch("clusterroles", &rbacv1.ClusterRole{}),
		bindings:        watch("rolebindings", &rbacv1.RoleBinding{}),
		clusterBindings: watch("clusterrolebindings", &rbacv1.ClusterRoleBinding{}),
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return rules, ctx.Err()
}

func subjectsOf(object any) (keys []string, _ error) {
	switch binding := object.(type) {
	case *rbacv1.ClusterRoleBinding:
		for _, subject := range binding.Subjects {
			keys = append(keys, kube.Key(subject.Kind, subject.Name))
		}
	case *rbacv1.RoleBinding:
		for _, subject := range binding.Subjects {
			key := kube.Key(subject.Kind, subject.Name)
			keys = append(keys, key, inNamespace(binding.Namespace, key))
		}
	}
	return keys, nil
}

// inNamespace cannot clash with a subject's key, because a kind starts with a capital and a namespace does not.
func inNamespace(namespace, subject string) string { return namespace + "/" + subject }

// Allows reports whether a role of the person's allows the action.
func (r *Rules) Allows(person Person, action authorizationv1.ResourceAttributes) bool {
	for _, subject := range person.subjects() {
		everywhere, _ := r.clusterBindings.ByIndex(subjectIndex, subject)
		for _, binding := range everywhere {
			if r.roleAllows("", binding.(*rbacv1.ClusterRoleBinding).RoleRef, &action) {
				return true
			}
		}
		here, _ := r.bindings.ByIndex(subjectIndex, inNamespace(action.Namespace, subject))
		for _, binding := range here {
			if r.roleAllows(action.Namespace, binding.(*rbacv1.RoleBinding).RoleRef, &action) {
				return true
			}
		}
	}
	return false
}

func (r *Rules) roleAllows(namespace string, ref rbacv1.RoleRef, action *authorizationv1.ResourceAttributes) bool {
	var rules []rbacv1.PolicyRule
	if ref.Kind == "ClusterRole" {
		if role, exists, _ := r.clusterRoles.GetByKey(ref.Name); exists {
			rules = role.(*rbacv1.ClusterRole).Rules
		}
	} else if role, exists, _ := r.roles.GetByKey(namespace + "/" + ref.Name); exists {
		rules = role.(*rbacv1.Role).Rules
	}
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool { return ruleAllows(&rule, action) })
}

func ruleAllows(rule *rbacv1.PolicyRule, action *authorizationv1.ResourceAttributes) bool {
	has := func(list []string, wanted string) bool {
		return slices.Contains(list, wanted) || slices.Contains(list, "*")
	}
	if !has(rule.Verbs, action.Verb) || !has(rule.APIGroups, action.Group) {
		return false
	}
	resource := strings.TrimSuffix(action.Resource+"/"+action.Subresource, "/")
	hasResource := has(rule.Resources, resource) || action.Subresource != "" && slices.Contains(rule.Resources, "*/"+action.Subresource)
	return hasResource && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, action.Name))
}

// Namespaces returns those in which the person has any role, sorted.
func (r *Rules) Namespaces(person Person) (namespaces []string) {
	for _, subject := range person.subjects() {
		bindings, _ := r.bindings.ByIndex(subjectIndex, subject)
		for _, binding := range bindings {
			namespaces = append(namespaces, binding.(*rbacv1.RoleBinding).Namespace)
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
