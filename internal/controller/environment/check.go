package environment

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// CheckTemplate returns the problems of a template that the CRD's schema cannot express and that can be found without a
// cluster.
func CheckTemplate(template *v1alpha1.EnvironmentTemplate) (problems []*health.Problem) {
	spec := &template.Spec
	fault := func(err error) {
		if err != nil {
			problems = append(problems, health.Stalled(v1alpha1.ReasonInvalidTemplate, "%v", err))
		}
	}
	for _, parameter := range spec.Parameters {
		fault(checkParameter(parameter))
	}
	if spec.MaxTTL != "" && spec.TTL.Length() > spec.MaxTTL.Length() {
		fault(fmt.Errorf("spec.ttl is %s, which is more than spec.maxTTL; shorten the one or lengthen the other", spec.TTL))
	}
	if problem := power.Check(&v1alpha1.PowerSpec{Sleep: spec.Sleep}); problem != nil {
		fault(problem)
	}
	if len(problems) == 0 {
		_, err := Samples(template)
		fault(err)
	}
	return problems
}

func checkParameter(parameter v1alpha1.Parameter) error {
	if _, err := regexp.Compile(parameter.Pattern); err != nil {
		return fmt.Errorf("parameter %s: pattern: %w", parameter.Name, err)
	}
	for i, choice := range parameter.Enum {
		if _, err := validate(parameter, choice); err != nil {
			return fmt.Errorf("parameter %s: enum[%d] %w", parameter.Name, i, err)
		}
	}
	if parameter.Default != nil {
		if _, err := validate(parameter, *parameter.Default); err != nil {
			return fmt.Errorf("parameter %s: its default %w", parameter.Name, err)
		}
	}
	return nil
}

// Check is like CheckTemplate, for an Environment. template is nil if the caller does not have it.
func Check(env *v1alpha1.Environment, template *v1alpha1.EnvironmentTemplate) []*health.Problem {
	problem := power.Check(&env.Spec.PowerSpec)
	if problem == nil && template != nil {
		_, problem = plan(template, env, share.Settings{})
	}
	return health.Found(problem)
}

// Sample is a member's object, rendered with the parameters' defaults.
type Sample struct {
	Member string
	Object *unstructured.Unstructured
	// Guessed is true if the object uses a made-up value for a parameter that has no default.
	Guessed bool
}

// Samples renders a template's members without an Environment, so that they can be validated.
func Samples(template *v1alpha1.EnvironmentTemplate) (samples []Sample, err error) {
	guesses := map[v1alpha1.ParameterType]scalar{
		v1alpha1.ParameterInteger: integer(1),
		v1alpha1.ParameterBoolean: {v1alpha1.ParameterBoolean, "false"},
	}
	parameters := map[string]scalar{}
	guessed := []string{}
	for _, parameter := range template.Spec.Parameters {
		known := cmp.Or(parameter.Default, &apiextensionsv1.JSON{})
		if parameter.Default == nil && len(parameter.Enum) > 0 {
			known = &parameter.Enum[0]
		}
		parameters[parameter.Name], err = decode(parameter, *known)
		if err != nil {
			parameters[parameter.Name] = cmp.Or(guesses[parameter.Type], text("x"))
			guessed = append(guessed, "parameters."+parameter.Name)
		}
	}
	env := &v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{Name: "env", Namespace: "default"}}
	members, err := build(template, env, parameters, share.Settings{})
	for _, member := range members {
		samples = append(samples, Sample{
			Member:  member.Name,
			Object:  member.object,
			Guessed: slices.ContainsFunc(guessed, func(name string) bool { return member.uses[name] }),
		})
	}
	return samples, err
}
