package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// ownerRoles are the ClusterRoles that a preview's owner has in its namespace. The second is the chart's.
var ownerRoles = []string{"admin", "dormouse-preview-owner"}

// prepare fills the namespace. The controller caches few of these kinds, and the owner cannot change the objects. So it writes
// them only when the Preview or its class has changed.
func (p *pass) prepare(ctx context.Context) error {
	status := &p.preview.Status
	version := fmt.Sprint(p.preview.Generation, "/", p.class.UID, "/", p.class.Generation)
	err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.preview.Name, Name: p.preview.Name}, &v1alpha1.SleepGroup{})
	if err == nil && status.PreparedFor == version {
		return nil
	}
	if err := p.describeSeeds(ctx); err != nil {
		return err
	}
	provided, err := p.objectsOfClass(ctx)
	if err != nil {
		return err
	}
	status.ImagePullSecrets = nil
	for _, secret := range p.class.Spec.ImagePullSecrets {
		status.ImagePullSecrets = append(status.ImagePullSecrets, secret.Name)
	}

	var writes errgroup.Group
	writes.Go(func() error { return p.labelNamespace(ctx) })
	writes.Go(func() error { return p.applyAccount(ctx) })
	writes.Go(func() error { return p.applyGroup(ctx) })
	var keys []string
	for _, object := range provided {
		keys = append(keys, kube.Key(object.GetKind(), object.GetName()))
		writes.Go(func() error { return p.provide(ctx, object) })
	}
	// Whatever may have been written is recorded, so that it is removed when it leaves the class.
	status.Provided = slices.Compact(slices.Sorted(slices.Values(slices.Concat(status.Provided, keys))))
	if err := writes.Wait(); err != nil {
		return err
	}
	if err := p.prune(ctx, keys); err != nil {
		return err
	}
	// The owner's rights come last, so that it can start nothing before the quota and the policies are there.
	if err := p.bindOwner(ctx); err != nil {
		return err
	}
	status.PreparedFor = version
	return nil
}

func (p *pass) objectsOfClass(ctx context.Context) ([]*unstructured.Unstructured, error) {
	objects, problem := decodeObjects(p.class)
	if problem != nil {
		return nil, problem
	}
	for _, ref := range secretsOf(p.class) {
		source, err := p.readSecret(ctx, ref)
		if err != nil {
			return nil, err
		}
		copied, err := toUnstructured("Secret", &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: ref.Name},
			Type:       source.Type,
			Data:       source.Data,
		})
		if err != nil {
			return nil, err
		}
		objects = append(objects, copied)
	}
	return objects, nil
}

func (f *Family) readSecret(ctx context.Context, ref v1alpha1.NamespacedRef) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	err := f.Client.Live.Get(ctx, client.ObjectKey(ref), secret)
	if apierrors.IsNotFound(err) {
		return nil, health.Stalled(v1alpha1.ReasonInvalidClass,
			"the class names the Secret %s, which does not exist; an administrator must create it, or remove it from the class", ref)
	}
	return secret, health.Unobserved("Secret "+ref.String(), err)
}

func toUnstructured(kind string, typed client.Object) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(providedKinds[kind].WithKind(kind))
	return object, err
}

func (p *pass) provide(ctx context.Context, object *unstructured.Unstructured) error {
	object.SetNamespace(p.preview.Name)
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{v1alpha1.LabelProvided: "true"}))
	what := object.GetKind() + " " + object.GetName()
	return refusal(what, p.apply(ctx, client.ApplyConfigurationFromUnstructured(object)))
}

func (p *pass) apply(ctx context.Context, object runtime.ApplyConfiguration) error {
	return p.Direct.Apply(ctx, object, children.FieldOwner, client.ForceOwnership)
}

// prune deletes what the class no longer provides.
func (p *pass) prune(ctx context.Context, wanted []string) error {
	status := &p.preview.Status
	for _, key := range status.Provided {
		if slices.Contains(wanted, key) {
			continue
		}
		kind, name, _ := strings.Cut(key, "/")
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(providedKinds[kind].WithKind(kind))
		object.SetNamespace(p.preview.Name)
		object.SetName(name)
		if err := p.Direct.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	status.Provided = slices.DeleteFunc(status.Provided, func(key string) bool { return !slices.Contains(wanted, key) })
	return nil
}

// applyAccount does not wait for Kubernetes to create the default service account, without which no pod is admitted.
func (p *pass) applyAccount(ctx context.Context) error {
	account := corev1apply.ServiceAccount("default", p.preview.Name)
	for _, name := range p.preview.Status.ImagePullSecrets {
		account.WithImagePullSecrets(corev1apply.LocalObjectReference().WithName(name))
	}
	return refusal("its service account", p.apply(ctx, account))
}

// applyGroup writes only spec.sleep, so that the owner may edit the rest of the SleepGroup.
func (p *pass) applyGroup(ctx context.Context) error {
	sleep := cmp.Or(p.class.Spec.Sleep, &v1alpha1.SleepSpec{}).DeepCopy()
	sleep.After = cmp.Or(p.preview.Spec.SleepAfter, sleep.After)
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(sleep)
	if err != nil {
		return err
	}
	group := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"sleep": content}}}
	group.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("SleepGroup"))
	group.SetNamespace(p.preview.Name)
	group.SetName(p.preview.Name)
	return refusal("its SleepGroup", p.apply(ctx, client.ApplyConfigurationFromUnstructured(group)))
}

// bindOwner does nothing for a Preview with no class, whose owner acts with rights of its own.
func (p *pass) bindOwner(ctx context.Context) error {
	if p.preview.Spec.ClassName == "" || p.preview.Spec.Owner == "" {
		return nil
	}
	for _, role := range ownerRoles {
		binding, err := toUnstructured("RoleBinding", &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "dormouse:" + role},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: p.preview.Spec.Owner}},
		})
		if err != nil {
			return err
		}
		if err := p.provide(ctx, binding); err != nil {
			return err
		}
	}
	return nil
}
