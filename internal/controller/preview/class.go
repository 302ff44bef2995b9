package preview

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// providedKinds has the kinds that a class can put in a preview's namespace. The chart lets the controller write these.
var providedKinds = map[string]schema.GroupVersion{
	"ConfigMap":     corev1.SchemeGroupVersion,
	"LimitRange":    corev1.SchemeGroupVersion,
	"NetworkPolicy": networkingv1.SchemeGroupVersion,
	"ResourceQuota": corev1.SchemeGroupVersion,
	"RoleBinding":   rbacv1.SchemeGroupVersion,
	"Secret":        corev1.SchemeGroupVersion,
}

// reconcileClass gives a class's subjects the right to make previews of it, and reports what is wrong with it.
func (f *Family) reconcileClass(ctx context.Context, p *driver.Pass[*v1alpha1.PreviewClass]) error {
	class := p.Object
	named := metav1.ObjectMeta{Name: "dormouse-previews:" + class.Name}
	group := []string{v1alpha1.GroupVersion.Group}
	// A role cannot name the previews that are a user's own. The chart's policy keeps each user to those.
	role := &rbacv1.ClusterRole{ObjectMeta: named, Rules: []rbacv1.PolicyRule{
		{APIGroups: group, Resources: []string{"previews"}, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
		{APIGroups: group, Resources: []string{"previewclasses"}, Verbs: []string{"list"}},
		{APIGroups: group, Resources: []string{"previewclasses"}, Verbs: []string{"get", "use"}, ResourceNames: []string{class.Name}},
	}}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: named,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: named.Name},
		Subjects:   withAPIGroups(class.Spec.Subjects),
	}
	if err := p.Children.Apply(ctx, role, children.Policy{}); err != nil {
		return err
	}
	p.Report.Add(p.Children.Apply(ctx, binding, children.Policy{}))

	_, problem := decodeObjects(class)
	p.Report.Add(problem)
	for _, ref := range secretsOf(class) {
		_, err := f.readSecret(ctx, ref)
		p.Report.Add(err)
	}
	p.SetReady(v1alpha1.ReasonTemplateValid, "previews can be made under the prefix "+class.Spec.Prefix)
	return nil
}

// withAPIGroups fills in what the API server would, so that the stored binding equals the wanted one.
func withAPIGroups(subjects []rbacv1.Subject) []rbacv1.Subject {
	subjects = slices.Clone(subjects)
	for i, subject := range subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
	return subjects
}

func secretsOf(class *v1alpha1.PreviewClass) (all []v1alpha1.NamespacedRef) {
	for _, ref := range slices.Concat(class.Spec.Secrets, class.Spec.ImagePullSecrets) {
		if !slices.Contains(all, ref) {
			all = append(all, ref)
		}
	}
	return all
}

// CheckClass returns the mistakes in a class that its schema cannot catch.
func CheckClass(class *v1alpha1.PreviewClass) []*health.Problem {
	_, problem := decodeObjects(class)
	return health.Found(problem)
}

// decodeObjects returns a class's spec.objects. It also checks that no two things that the class provides have one name.
func decodeObjects(class *v1alpha1.PreviewClass) (objects []*unstructured.Unstructured, _ *health.Problem) {
	invalid := func(format string, args ...any) *health.Problem {
		return health.Stalled(v1alpha1.ReasonInvalidClass, "in the class "+class.Name+", "+format, args...)
	}
	var keys []string
	for _, ref := range secretsOf(class) {
		keys = append(keys, kube.Key("Secret", ref.Name))
	}
	for i, raw := range class.Spec.Objects {
		object := &unstructured.Unstructured{}
		err := object.UnmarshalJSON(raw.Raw)
		version, isKnown := providedKinds[object.GetKind()]
		switch {
		case object.GetKind() == "Secret":
			return nil, invalid("objects[%d] is a Secret, which all who make previews could read here; list it in secrets instead", i)
		case err != nil || !isKnown || object.GetAPIVersion() != version.String():
			return nil, invalid("objects[%d] must have the apiVersion and kind of a ResourceQuota, a LimitRange, a NetworkPolicy, "+
				"a ConfigMap or a RoleBinding", i)
		case object.GetName() == "" || object.GetNamespace() != "":
			return nil, invalid("objects[%d] must have a name, and no namespace", i)
		}
		// A misspelt field of a quota or a policy would leave previews without it.
		typed, _ := kube.Scheme().New(object.GroupVersionKind())
		if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true); err != nil {
			return nil, invalid("objects[%d] is not a valid %s: %v; correct it", i, object.GetKind(), err)
		}
		keys = append(keys, kube.Key(object.GetKind(), object.GetName()))
		objects = append(objects, object)
	}
	for i, key := range keys {
		if slices.Contains(keys[:i], key) {
			return nil, invalid("two things would be the %s of each preview; rename one", key)
		}
	}
	return objects, nil
}
