package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/kube"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/client/helm"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// prune deletes what any earlier revision had, and the latest has not.
//
// Helm would do that before it knows whether the new version works. A push that renames a claim, and fails, would then have cost
// the earlier version its data.
func (r *Run) prune(ctx context.Context) error {
	history, err := helm.History(r.config, helm.Named(r.Release))
	if len(history) < 2 {
		return err
	}
	seen := map[string]bool{}
	inUse := map[string]bool{}
	for at, revision := range slices.Backward(history) {
		if strings.TrimSpace(revision.Manifest) == "" {
			continue
		}
		documents, err := manifest.Read("the release", strings.NewReader(revision.Manifest))
		if err != nil {
			return err
		}
		for _, document := range documents {
			key := document.GroupVersionKind().GroupKind().String() + "/" + document.GetName()
			if at == len(history)-1 {
				addReferences(inUse, "", document.Object)
			} else if !seen[key] {
				if err := r.remove(ctx, &document.Unstructured, inUse[key]); err != nil {
					return fmt.Errorf("removing %s, which has gone from its files: %w", nameOf(document), err)
				}
			}
			seen[key] = true
		}
	}
	return nil
}

func (r *Run) remove(ctx context.Context, object *unstructured.Unstructured, isInUse bool) error {
	live := object.NewEmptyInstance().(*unstructured.Unstructured)
	err := r.Cluster.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: object.GetName()}, live)
	// A revision may have failed because its author had no rights to that kind.
	if meta.IsNoMatchError(err) || apierrors.IsForbidden(err) {
		return nil
	}
	annotations := live.GetAnnotations()
	if err != nil || annotations["meta.helm.sh/release-name"] != r.Release || annotations[kube.ResourcePolicyAnno] == kube.KeepPolicy {
		return client.IgnoreNotFound(err)
	}
	// Running pods would go on without it, and then not start at the next wake.
	if isInUse {
		fmt.Fprintf(r.Cluster.Progress, "note: %s has gone from the files, but stays, because pods still refer to it\n", nameOf(live))
		return nil
	}
	fmt.Fprintln(r.Cluster.Progress, "removing", nameOf(live))
	return client.IgnoreNotFound(r.Cluster.Delete(ctx, live, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

// referenceFields has the kind that each field of a pod's spec names. A field called name is listed with its parent.
var referenceFields = map[string]string{
	"claimName":             "PersistentVolumeClaim",
	"serviceAccountName":    "ServiceAccount",
	"configMap.name":        "ConfigMap",
	"configMapRef.name":     "ConfigMap",
	"configMapKeyRef.name":  "ConfigMap",
	"secretName":            "Secret",
	"secret.name":           "Secret",
	"secretRef.name":        "Secret",
	"secretKeyRef.name":     "Secret",
	"imagePullSecrets.name": "Secret",
}

// addReferences adds "Kind/name" for all that value refers to, at any depth. parent is the key under which value was found.
func addReferences(found map[string]bool, parent string, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			addReferences(found, parent, item)
		}
	case map[string]any:
		for key, inner := range value {
			kind := cmp.Or(referenceFields[key], referenceFields[parent+"."+key])
			if name, isText := inner.(string); isText && kind != "" {
				found[kind+"/"+name] = true
			}
			addReferences(found, key, inner)
		}
	}
}

func nameOf(object client.Object) string {
	return object.GetObjectKind().GroupVersionKind().Kind + "/" + object.GetName()
}
