// Package validate checks objects of our API without a cluster, using the
// chart's own CRDs and the API server's own code, and then the controller's checks.
package validate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/storage/names"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/internal/controller/android"
	"dormouse.dev/dormouse/internal/controller/application"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/controller/machine"
	"dormouse.dev/dormouse/internal/controller/preview"
	"dormouse.dev/dormouse/internal/controller/sleepgroup"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Validator checks objects.
type Validator struct {
	kinds     map[string]*kind
	templates map[types.NamespacedName]*v1alpha1.EnvironmentTemplate
}

var errUnknownField = errors.New("unknown field; check its spelling and indentation")

type kind struct {
	structure *schema.Structural
	values    validation.SchemaValidator
	rules     *cel.Validator
}

// New compiles the CRDs.
func New() (*Validator, error) {
	all, err := crds.All()
	if err != nil {
		return nil, err
	}
	validator := &Validator{kinds: map[string]*kind{}, templates: map[types.NamespacedName]*v1alpha1.EnvironmentTemplate{}}
	for _, crd := range all {
		if err := validator.load(&crd); err != nil {
			return nil, fmt.Errorf("loading %s: %w", crd.Name, err)
		}
	}
	return validator, nil
}

func (v *Validator) load(crd *apiextensionsv1.CustomResourceDefinition) (err error) {
	var properties apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema,
		&properties,
		nil,
	); err != nil {
		return err
	}
	loaded := &kind{}
	loaded.structure, err = schema.NewStructural(&properties)
	if err != nil {
		return err
	}
	loaded.values, _, err = validation.NewSchemaValidator(&properties)
	if err != nil {
		return err
	}
	loaded.rules = cel.NewValidator(loaded.structure, true, celconfig.PerCallLimit)
	v.kinds[crd.Spec.Names.Kind] = loaded
	return nil
}

// Ours reports whether object's apiVersion is in Dormouse's API group, or was evidently meant to be.
func Ours(object *unstructured.Unstructured) bool {
	group, _, hasGroup := strings.Cut(strings.ToLower(object.GetAPIVersion()), "/")
	if group == v1alpha1.GroupVersion.Group {
		return true
	}
	// Other projects have kinds such as Application too, but none is in the core group, or in one with a name like ours.
	isOurKind := kinds.Named(object.GetKind()).Object != nil
	return isOurKind && (!hasGroup || strings.HasPrefix(group, "dorm") || strings.Contains(group, "mouse"))
}

// Check returns the errors in an object for which Ours is true. Each error names its field.
func (v *Validator) Check(ctx context.Context, original *unstructured.Unstructured) []error {
	if original.GetAPIVersion() != v1alpha1.GroupVersion.String() {
		return []error{field.NotSupported(field.NewPath("apiVersion"), original.GetAPIVersion(), []string{v1alpha1.GroupVersion.String()})}
	}
	k := v.kinds[original.GetKind()]
	if k == nil {
		return []error{field.NotSupported(field.NewPath("kind"), original.GetKind(), slices.Sorted(maps.Keys(v.kinds)))}
	}
	// As the server does on a create, this drops status and fills in defaults.
	object := original.DeepCopy()
	delete(object.Object, "status")
	unknown := pruning.PruneWithOptions(object.Object, k.structure, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, k.structure)
	defaulting.Default(object.Object, k.structure)

	var failures []error
	meta, _, unknownMeta, err := objectmeta.GetObjectMetaWithOptions(
		object.Object,
		objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true},
	)
	for _, path := range append(unknownMeta, unknown...) {
		failures = append(failures, fmt.Errorf("%s: %w", path, errUnknownField))
	}
	if err != nil {
		err = fmt.Errorf("metadata: %w; put quotes around labels and annotations that look like numbers or booleans", err)
		return append(failures, err)
	}
	meta = cmp.Or(meta, &metav1.ObjectMeta{})
	if meta.Name == "" && meta.GenerateName != "" {
		meta.Name = names.SimpleNameGenerator.GenerateName(meta.GenerateName)
		object.SetName(meta.Name)
	}
	invalid := slices.Concat(
		apivalidation.ValidateObjectMeta(meta, meta.Namespace != "", apivalidation.NameIsDNSSubdomain, field.NewPath("metadata")),
		validation.ValidateCustomResource(nil, object.Object, k.values),
		listtype.ValidateListSetsAndMaps(nil, k.structure, object.Object),
	)
	// The CEL rules assume the right types, so like the API server this runs them only if the schema validation passed.
	if len(invalid) == 0 {
		invalid, _ = k.rules.Validate(ctx, nil, k.structure, object.Object, nil, celconfig.RuntimeCELCostBudget)
	}
	for _, failure := range invalid {
		failures = append(failures, describe(failure))
	}
	if check := v.controllerChecks(ctx)[object.GetKind()]; check != nil && len(invalid) == 0 {
		failures = append(failures, check(object)...)
	}
	slices.SortStableFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return failures
}

// describe formats a field error without its value. The value may be a secret, and for a CEL rule it is only the name
// of a type.
func describe(failure *field.Error) error {
	detail := strings.TrimPrefix(cmp.Or(failure.Detail, strings.ToLower(failure.Type.String())), failure.Field+" in body ")
	if failure.Field == "" || failure.Field == "<nil>" {
		return errors.New(detail)
	}
	return errors.New(failure.Field + ": " + detail)
}

// controllerChecks returns, by kind, the checks that a reconciler runs on an object before it does anything else.
func (v *Validator) controllerChecks(ctx context.Context) map[string]func(*unstructured.Unstructured) []error {
	return map[string]func(*unstructured.Unstructured) []error{
		"Application":     typed(application.Check),
		"SleepGroup":      typed(sleepgroup.Check),
		"PreviewClass":    typed(preview.CheckClass),
		"Instance":        typed(machine.CheckInstance),
		"Devenv":          typed(devenv.Check),
		"RedroidInstance": typed(android.CheckDevice),
		"Flow":            typed(checkFlow),
		"RedroidTask":     typed(android.CheckTask),
		"Environment":     typed(v.checkEnvironment),
		"EnvironmentTemplate": typed(func(template *v1alpha1.EnvironmentTemplate) []*health.Problem {
			return v.checkTemplate(ctx, template)
		}),
	}
}

func typed[Kind any](check func(*Kind) []*health.Problem) func(*unstructured.Unstructured) []error {
	return func(object *unstructured.Unstructured) (failures []error) {
		decoded := new(Kind)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, decoded); err != nil {
			return []error{err}
		}
		for _, problem := range check(decoded) {
			failures = append(failures, problem)
		}
		return failures
	}
}
