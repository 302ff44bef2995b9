package devenv

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// source is one manifest from spec.bootstrap. If it came from a Secret, error messages must not quote its text.
type source struct {
	name   string
	text   []byte
	secret bool
}

func parse(name string, text []byte, secret bool) ([]*manifest.Document, *health.Problem) {
	documents, err := manifest.Read(name, bytes.NewReader(text))
	switch {
	case err == nil:
		return documents, nil
	case secret:
		return nil, health.Stalled(v1alpha1.ReasonBootstrapFailed, "%s is no manifest; check it with dormouse validate", name)
	}
	return nil, health.Stalled(v1alpha1.ReasonBootstrapFailed, "%v", err)
}

// read gets an object in the Devenv's namespace directly from the API server, because the cache does not contain users'
// own ConfigMaps and Secrets.
func (r *Reconciler) read(ctx context.Context, p *Pass, name v1alpha1.ObjectName, into client.Object) error {
	err := r.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: string(name)}, into)
	if apierrors.IsNotFound(err) {
		return health.Stalled(v1alpha1.ReasonNotFound, "there is no %s %s; create it, or name another", children.KindOf(into), name)
	}
	return health.Unobserved(children.KindOf(into)+" "+string(name), err)
}

// readSources returns the manifests of spec.bootstrap in order, and a digest that changes when any of them does.
func (r *Reconciler) readSources(ctx context.Context, p *Pass) (sources []source, digest string, err error) {
	hash := sha256.New()
	for i, entry := range p.Spec.Bootstrap {
		name := fmt.Sprintf("spec.bootstrap[%d]", i)
		texts := map[string][]byte{}
		var configMap corev1.ConfigMap
		var secret corev1.Secret
		switch {
		case entry.ConfigMapRef != nil:
			err = r.read(ctx, p, entry.ConfigMapRef.Name, &configMap)
			maps.Copy(texts, configMap.BinaryData)
			for key, text := range configMap.Data {
				texts[key] = []byte(text)
			}
		case entry.SecretRef != nil:
			err = r.read(ctx, p, entry.SecretRef.Name, &secret)
			texts = secret.Data
		default:
			texts["manifest"] = []byte(entry.Manifest)
		}
		if err != nil {
			return nil, "", err
		}
		// Hash a Secret's resourceVersion instead of its data. The digest is published in status, where a reader could
		// otherwise use it to check guesses at the content.
		fmt.Fprintf(hash, "%q %q %q %s\n", entry.Manifest, configMap.Data, configMap.BinaryData, secret.ResourceVersion)
		for _, key := range slices.Sorted(maps.Keys(texts)) {
			sources = append(sources, source{name + " " + key, texts[key], entry.SecretRef != nil})
		}
	}
	return sources, fmt.Sprintf("v1-%.10x", hash.Sum(nil)), nil
}

// bootstrap applies spec.bootstrap inside the cluster, unless it is unchanged since it was last applied.
func (r *Reconciler) bootstrap(ctx context.Context, p *Pass, inside *Inside) error {
	sources, digest, err := r.readSources(ctx, p)
	if err != nil || digest == p.Status.Bootstrapped {
		return err
	}
	for _, source := range sources {
		if err := inside.apply(ctx, source); err != nil {
			return err
		}
	}
	p.Status.Bootstrapped = digest
	return nil
}

// Apply server-side applies a provider's own manifest inside the cluster. name identifies it in messages.
func (i *Inside) Apply(ctx context.Context, name string, text []byte) error {
	return i.apply(ctx, source{name: name, text: text})
}

func (i *Inside) apply(ctx context.Context, from source) error {
	documents, problem := parse(from.name, from.text, from.secret)
	if problem != nil {
		return problem
	}
	api, err := client.New(i.config, client.Options{HTTPClient: i.http, Scheme: runtime.NewScheme()})
	if err != nil {
		return err
	}
	for _, document := range documents {
		object := &document.Unstructured
		object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
		body, err := object.MarshalJSON()
		if err == nil {
			// If an earlier document was the CRD for this kind, the API server takes a moment to start serving it.
			err = retry.OnError(wait.Backoff{Steps: 6, Duration: 100 * time.Millisecond, Factor: 2}, meta.IsNoMatchError, func() error {
				return api.Patch(ctx, object, client.RawPatch(types.ApplyPatchType, body), children.FieldOwner, client.ForceOwnership)
			})
		}
		if err == nil {
			continue
		}
		if err != nil {
			return applyProblem(document, from.secret, err)
		}
	}
	return nil
}

// applyProblem describes a failure to apply document, without quoting anything that came from a Secret.
func applyProblem(document *manifest.Document, fromSecret bool, err error) *health.Problem {
	detail := err.Error()
	if fromSecret || document.GetKind() == "Secret" {
		detail = "it was refused as " + string(cmp.Or(apierrors.ReasonForError(err), "unknown"))
	}
	// The API server has no status reason for an unknown field, so that error is recognized by its text.
	permanent := meta.IsNoMatchError(err) ||
		apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) ||
		apierrors.IsNotFound(err) ||
		strings.Contains(err.Error(), "typed patch object")
	if permanent {
		return health.Stalled(v1alpha1.ReasonBootstrapFailed, "applying %s: %s; correct it", document, detail)
	}
	// Other errors may be transient. For example, a webhook or a pod's ServiceAccount may not exist yet.
	return health.Waiting(v1alpha1.ReasonBootstrapFailed, "applying %s: %s; this is being retried", document, detail)
}
