package preview

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// A Preview's end deletes a namespace, so what ties the two together must be beyond a user who could not delete it. It is a
// label. The chart's policy lets that be set only as a namespace is created, and only by someone who may delete it.

// guardPolicy names that policy's binding.
const guardPolicy = "dormouse-preview-namespaces"

// isAdopted reports whether a Preview stands for a namespace that something else has created, with the label LabelTTL.
func isAdopted(preview *v1alpha1.Preview) bool {
	return preview.Spec.ClassName == "" && preview.Annotations[v1alpha1.AnnotationOwner] == kube.Key("Namespace", preview.Name)
}

// signature is the value of LabelPreview. It holds no UID, so that a restore from a backup ties the two together again.
func signature(preview *v1alpha1.Preview) string {
	sum := sha256.Sum256([]byte(string(preview.Spec.ClassName) + "/" + preview.Spec.Owner))
	return fmt.Sprintf("v1-%x", sum[:16])
}

// isGuarded reports whether the policy has checked a namespace's labels from the start. Anyone may have labelled an older one.
func (f *Family) isGuarded(ctx context.Context, namespace *corev1.Namespace) (bool, error) {
	var guard admissionv1.ValidatingAdmissionPolicyBinding
	if err := f.Client.Live.Get(ctx, client.ObjectKey{Name: guardPolicy}, &guard); err != nil {
		return false, health.Unobserved("the admission policy "+guardPolicy, err)
	}
	return !namespace.CreationTimestamp.Before(&guard.CreationTimestamp), nil
}

// owns reports whether namespace is the Preview's own.
func (p *pass) owns(ctx context.Context, namespace *corev1.Namespace) (bool, error) {
	isMarked := namespace.Labels[v1alpha1.LabelPreview] == signature(p.preview)
	if isAdopted(p.preview) {
		_, isMarked = namespace.Labels[v1alpha1.LabelTTL]
	}
	if known := p.preview.Status.NamespaceUID; known != "" || !isMarked {
		return isMarked && known == namespace.UID, nil
	}
	return p.isGuarded(ctx, namespace)
}

// findNamespace returns the namespace of the Preview's name, whoever's that is, or nil.
func (p *pass) findNamespace(ctx context.Context) (*corev1.Namespace, error) {
	namespace := &corev1.Namespace{}
	key := client.ObjectKey{Name: p.preview.Name}
	err := p.Client.Get(ctx, key, namespace)
	if apierrors.IsNotFound(err) {
		// Its absence ends the Preview, so the cache's word is not enough.
		err = p.Client.Live.Get(ctx, key, namespace)
	}
	if err != nil {
		return nil, health.Unobserved("namespace "+key.Name, client.IgnoreNotFound(err))
	}
	return namespace, nil
}

// claimNamespace creates the namespace, unless it exists and is the Preview's own. It records its UID.
func (p *pass) claimNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	if namespace == nil {
		if err := p.admit(ctx); err != nil {
			return err
		}
		namespace = &corev1.Namespace{}
		namespace.Name = p.preview.Name
		namespace.Labels = p.namespaceLabels()
		if err := p.Client.Create(ctx, namespace, children.FieldOwner); err != nil {
			return refusal("its namespace", err)
		}
		p.preview.Status.NamespaceUID = namespace.UID
		return nil
	}

	if namespace.DeletionTimestamp != nil {
		return health.Waiting(v1alpha1.ReasonDeleting, "an earlier namespace %s is being deleted", namespace.Name)
	}
	isOurs, err := p.owns(ctx, namespace)
	if err != nil {
		return err
	}
	if !isOurs {
		return health.Stalled(v1alpha1.ReasonNameTaken, "the namespace %s exists, and was not made for this preview; choose another name",
			namespace.Name)
	}
	p.preview.Status.NamespaceUID = namespace.UID
	return nil
}

// admit fails unless the class allows this further preview.
func (p *pass) admit(ctx context.Context) error {
	name := p.preview.Name
	if isAdopted(p.preview) {
		return health.Waiting(v1alpha1.ReasonNotFound, "there is no namespace %s", name)
	}
	if !strings.HasPrefix(name, p.class.Spec.Prefix) || strings.Contains(name, "--") || len(name) > v1alpha1.MaxPreviewName {
		return health.Stalled(v1alpha1.ReasonNotAllowed,
			"its name must start with %s, and have at most %d characters and no two dashes in a row; choose another",
			p.class.Spec.Prefix, v1alpha1.MaxPreviewName)
	}
	if p.preview.Spec.ClassName == "" {
		return nil
	}

	p.LockUntilStatus(&p.admission)
	var siblings v1alpha1.PreviewList
	if err := p.Client.List(ctx, &siblings, client.MatchingFields{classIndex: p.class.Name}); err != nil {
		return health.Unobserved("the previews of its class", err)
	}
	var existing, ending int32
	for _, sibling := range siblings.Items {
		if sibling.Status.NamespaceUID == "" {
			continue
		}
		existing++
		if sibling.DeletionTimestamp != nil {
			ending++
		}
	}
	switch limit := ptr.Deref(p.class.Spec.MaxPreviews, 0); {
	case existing < limit:
		return nil
	case existing-ending < limit:
		p.RequeueAfter(shortWait)
		return health.Waiting(v1alpha1.ReasonTooManyPreviews, "it waits for another preview of the class %s to be deleted", p.class.Name)
	default:
		return health.Stalled(v1alpha1.ReasonTooManyPreviews,
			"the class %s allows %s at a time; remove one with dormouse preview down, or ask an administrator to raise maxPreviews",
			p.class.Name, health.Count(limit, "preview"))
	}
}

func (p *pass) namespaceLabels() map[string]string {
	labels := map[string]string{}
	if p.preview.Spec.ClassName != "" {
		// The owner administers the namespace, and could otherwise start a pod that is root on its node.
		labels["pod-security.kubernetes.io/enforce"] = "baseline"
	}
	maps.Copy(labels, p.class.Spec.NamespaceLabels)
	labels[v1alpha1.LabelPreview] = signature(p.preview)
	return labels
}

// labelNamespace follows an edit of the class.
func (p *pass) labelNamespace(ctx context.Context) error {
	wanted := corev1apply.Namespace(p.preview.Name).WithUID(p.preview.Status.NamespaceUID).WithLabels(p.namespaceLabels())
	return refusal("its namespace", p.apply(ctx, wanted))
}

// refusal turns the API server's rejection of something that a class asks for into a stalled problem.
func refusal(what string, err error) error {
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) {
		return health.Stalled(v1alpha1.ReasonChildRefused, "%s is refused: %v; an administrator must correct the class, or that policy",
			what, err)
	}
	return err
}
