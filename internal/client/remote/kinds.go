package remote

import (
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// Kind is a kind that the common verbs work on.
type Kind struct {
	// Names are what a user may call it, in lower case.
	Names []string
	Empty v1alpha1.Sleeper
	List  client.ObjectList
	// PodSelector selects the pods whose logs are the object's, if it has pods.
	PodSelector func(v1alpha1.Sleeper) string
	// OnlyByGateway is as in power.Subject.
	OnlyByGateway bool
}

// Kinds are all that sleep.
var Kinds = []Kind{{
	Names: []string{"application", "applications", "app", "apps"},
	Empty: &v1alpha1.Application{}, List: &v1alpha1.ApplicationList{},
	PodSelector: func(target v1alpha1.Sleeper) string { return target.(*v1alpha1.Application).Status.PodSelector },
}, {
	Names: []string{"device", "devices", "redroidinstance", "redroidinstances"},
	Empty: &v1alpha1.RedroidInstance{}, List: &v1alpha1.RedroidInstanceList{},
	PodSelector: func(target v1alpha1.Sleeper) string { return v1alpha1.LabelDevice + "=" + target.GetName() },
}, {
	Names: []string{"instance", "instances", "vm", "vms"},
	Empty: &v1alpha1.Instance{}, List: &v1alpha1.InstanceList{}, OnlyByGateway: true,
}, {
	Names: []string{"devenv", "devenvs"},
	Empty: &v1alpha1.Devenv{}, List: &v1alpha1.DevenvList{}, OnlyByGateway: true,
	PodSelector: func(target v1alpha1.Sleeper) string { return v1alpha1.LabelDevenv + "=" + target.GetName() },
}, {
	Names: []string{"environment", "environments", "env", "envs"},
	Empty: &v1alpha1.Environment{}, List: &v1alpha1.EnvironmentList{},
}}

// KindsNamed returns the kind with that name, or nil.
func KindsNamed(name string) []Kind {
	name = strings.TrimSuffix(strings.ToLower(name), "."+v1alpha1.GroupVersion.Group)
	return slices.DeleteFunc(slices.Clone(Kinds), func(kind Kind) bool { return !slices.Contains(kind.Names, name) })
}

// KindOf returns the kind of target.
func KindOf(target v1alpha1.Sleeper) Kind { return KindsNamed(children.KindOf(target))[0] }
