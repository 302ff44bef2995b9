package validate

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/environment"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// AddTemplate remembers object if it is a valid EnvironmentTemplate, so that Check can check the Environments that refer to
// it. It ignores any other object.
func (v *Validator) AddTemplate(object *unstructured.Unstructured) {
	template := &v1alpha1.EnvironmentTemplate{}
	if Ours(object) &&
		object.GetKind() == "EnvironmentTemplate" &&
		runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, template) == nil &&
		len(environment.CheckTemplate(template)) == 0 {
		v.templates[types.NamespacedName{Namespace: template.Namespace, Name: template.Name}] = template
	}
}

func (v *Validator) checkEnvironment(env *v1alpha1.Environment) []*health.Problem {
	return environment.Check(env, v.templates[types.NamespacedName{Namespace: env.Namespace, Name: string(env.Spec.Template)}])
}

// checkTemplate checks a template, and each of its members that is of a Dormouse kind. If a member was rendered with
// made-up parameter values, only an unknown field or kind is reported, because other errors may be caused by those
// values.
func (v *Validator) checkTemplate(ctx context.Context, template *v1alpha1.EnvironmentTemplate) []*health.Problem {
	problems := environment.CheckTemplate(template)
	if len(problems) > 0 {
		return problems
	}
	samples, _ := environment.Samples(template)
	for _, sample := range samples {
		if !Ours(sample.Object) {
			continue
		}
		for _, failure := range v.Check(ctx, sample.Object) {
			if !sample.Guessed || errors.Is(failure, errUnknownField) || v.kinds[sample.Object.GetKind()] == nil {
				problems = append(problems, &health.Problem{Message: fmt.Sprintf("member %s: %v", sample.Member, failure)})
			}
		}
	}
	return problems
}
