package environment

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// revisionAnnotation is the digest of a member's planned object.
const revisionAnnotation = "dormouse.dev/revision"

// planned is the desired state of one member.
type planned struct {
	v1alpha1.MemberRef
	needs        []string
	address, url string
	follows      bool
	object       *unstructured.Unstructured
	// uses has the names of the placeholders in its template.
	uses map[string]bool
}

func revisionOf(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[revisionAnnotation]
}

// plan renders env's members, in dependency order. It is a pure function.
func plan(template *v1alpha1.EnvironmentTemplate, env *v1alpha1.Environment, sharing share.Settings) ([]planned, *health.Problem) {
	if problems := CheckTemplate(template); len(problems) > 0 {
		return nil, health.Stalled(v1alpha1.ReasonInvalidTemplate, "template %s: %s", template.Name, problems[0].Message)
	}
	templateAccount := cmp.Or(template.Spec.ServiceAccountName, "default")
	own := cmp.Or(env.Spec.ServiceAccountName, "default")
	if templateAccount != own {
		return nil, health.Stalled(v1alpha1.ReasonAccountMismatch,
			"template %s is for the service account %s, and this names %s; set spec.serviceAccountName to %[2]s",
			template.Name, templateAccount, own)
	}
	parameters, problem := resolve(template, env.Spec.Parameters)
	if problem != nil {
		return nil, problem
	}
	members, err := build(template, env, parameters, sharing)
	if err != nil {
		return nil, health.Stalled(v1alpha1.ReasonMemberInvalid, "%v", err)
	}
	return members, nil
}

func build(
	template *v1alpha1.EnvironmentTemplate,
	env *v1alpha1.Environment,
	parameters map[string]scalar,
	sharing share.Settings,
) (members []planned, err error) {
	ordered, err := inOrder(template.Spec.Members)
	if err != nil {
		return nil, err
	}
	values, err := valuesOf(ordered, env, parameters, sharing)
	if err != nil {
		return nil, err
	}
	for _, member := range ordered {
		name := string(member.Name)
		f := &filler{values: values, used: map[string]bool{}}
		object, err := f.fillObject(member.Object.Raw)
		if err == nil {
			err = checkObject(object, member)
		}
		if err != nil {
			return nil, fmt.Errorf("member %s: %w", name, err)
		}
		applyDefaults(object, cmp.Or(env.Spec.Sleep, template.Spec.Sleep))
		next := planned{
			MemberRef: v1alpha1.MemberRef{Name: name, ObjectName: objectName(env, member)},
			object:    object,
			uses:      f.used,
			address:   values["members."+name+".address"].text,
		}
		for _, need := range member.Needs {
			next.needs = append(next.needs, string(need))
		}
		port := sharedPort(member, portOf(object))
		if member.Share != nil {
			next.url = values["members."+name+".url"].text
			allowProxy(sharing, object, port, member.Share.WaitingPage)
		}
		members = append(members, next)
		if member.Share != nil && sharing.Domain != "" {
			members = append(members, planned{
				MemberRef: v1alpha1.MemberRef{Name: name + shareSuffix, ObjectName: next.ObjectName},
				object:    sharing.Route(sharedHost(sharing, env.Namespace, next.ObjectName), next.ObjectName, port),
			})
		}
	}
	markFollowers(members, cmp.Or(env.Spec.Sleep, template.Spec.Sleep))
	var errs []error
	for i := range members {
		errs = append(errs, members[i].finish(env))
	}
	return members, errors.Join(errs...)
}

func objectName(env *v1alpha1.Environment, member v1alpha1.Member) string {
	return env.Name + "-" + string(member.Name)
}

func sharedPort(member v1alpha1.Member, first int64) int64 {
	if member.Share == nil {
		return first
	}
	return cmp.Or(int64(member.Share.Port), first)
}

// valuesOf returns the value of every placeholder. Addresses are derived from names and specs, so members can refer to
// each other's before any of them exists, regardless of which needs which.
func valuesOf(
	members []v1alpha1.Member,
	env *v1alpha1.Environment,
	parameters map[string]scalar,
	sharing share.Settings,
) (map[string]scalar, error) {
	values := map[string]scalar{"environment.name": text(env.Name), "environment.namespace": text(env.Namespace)}
	for name, value := range parameters {
		values["parameters."+name] = value
	}
	describe := func(into map[string]scalar, member v1alpha1.Member, port int64) {
		prefix := "members." + string(member.Name) + "."
		name := objectName(env, member)
		host := name + "." + env.Namespace
		into[prefix+"host"] = text(host)
		into[prefix+"port"] = integer(port)
		into[prefix+"address"] = text(fmt.Sprintf("%s:%d", host, port))
		into[prefix+"url"] = text(fmt.Sprintf("http://%s:%d", host, sharedPort(member, port)))
		if member.Share != nil && sharing.Domain != "" {
			into[prefix+"url"] = text(sharing.URL(sharedHost(sharing, env.Namespace, name)))
		}
	}
	for _, member := range members {
		values["members."+string(member.Name)+".name"] = text(objectName(env, member))
	}
	// A port may come from a parameter, so first render each object with all members' ports as 0, only to learn its own
	// port.
	draft := maps.Clone(values)
	for _, member := range members {
		describe(draft, member, 0)
	}
	for _, member := range members {
		object, err := (&filler{values: draft, used: map[string]bool{}}).fillObject(member.Object.Raw)
		if err != nil {
			return nil, fmt.Errorf("member %s: %w", member.Name, err)
		}
		if port := portOf(object); port != 0 {
			describe(values, member, port)
		}
	}
	return values, nil
}

// checkObject returns an error if a rendered object cannot be a member.
func checkObject(object *unstructured.Unstructured, member v1alpha1.Member) error {
	switch {
	case object.GroupVersionKind().Version == "":
		return errors.New("apiVersion must be VERSION or GROUP/VERSION")
	case kindOf(object) == nested:
		return errors.New("an Environment cannot be a member of another; list its members here")
	case member.Share != nil && (portOf(object) == 0 || kindOf(object) == device || kindOf(object) == devenv):
		return errors.New("share needs an Application with a port, an Instance or a Service; remove share, or give it a port")
	}
	metadata, isObject := object.Object["metadata"].(fields)
	if !isObject && object.Object["metadata"] != nil {
		return errors.New("metadata must be an object")
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if key != "labels" && key != "annotations" {
			return fmt.Errorf(
				"metadata.%s: a member can have only labels and annotations, "+
					"as it is named ENVIRONMENT-%s in its Environment's namespace; remove it",
				key, member.Name)
		}
		if _, _, err := unstructured.NestedStringMap(metadata, key); err != nil && metadata[key] != nil {
			return fmt.Errorf("metadata.%s: each value must be a string; put quotes around it, or string() around its placeholder's name",
				key)
		}
	}
	return nil
}

// finish sets the object's name, namespace, labels and revision.
func (p *planned) finish(env *v1alpha1.Environment) error {
	p.APIVersion = p.object.GetAPIVersion()
	p.Kind = p.object.GetKind()
	if p.object.Object["metadata"] == nil {
		p.object.Object["metadata"] = fields{}
	}
	p.object.SetName(p.ObjectName)
	p.object.SetLabels(labels.Merge(p.object.GetLabels(), labels.Set{v1alpha1.LabelEnvironment: env.Name, v1alpha1.LabelMember: p.Name}))
	revision, err := children.Digest(&struct{ JSON string }{canonical(p.object)})
	p.object.SetAnnotations(labels.Merge(p.object.GetAnnotations(), labels.Set{revisionAnnotation: revision}))
	p.object.SetNamespace(env.Namespace)
	return err
}

// canonical returns object as JSON text to be hashed. children.Digest would otherwise ignore empty objects, but in a
// manifest sleep: {} is meaningful.
func canonical(object *unstructured.Unstructured) string {
	encoded, _ := object.MarshalJSON()
	return string(encoded)
}
