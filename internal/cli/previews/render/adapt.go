package render

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

const (
	// RunDigest is the annotation of a Job or a Pod that identifies its spec. Those cannot change, so a new digest replaces one.
	RunDigest = "dormouse.dev/run-digest"
	// templateAnnotation is where Helm tells a post-renderer which template an object comes from.
	templateAnnotation = "postrenderer.helm.sh/postrender-filename"
)

// Adapter makes rendered objects fit one preview, or says why they cannot. It changes nothing in the cluster.
type Adapter struct {
	API     client.Client
	Preview *v1alpha1.Preview
	Sharing share.Settings
	// Expose lists the Services that get a host name, each as NAME or NAME:PORT.
	Expose []string
	// Seeds has the seed of each claim that is to start as a copy.
	Seeds map[string]v1alpha1.NamespacedRef
	// DeleteEmptyDirData lets the workloads sleep although they have emptyDir volumes.
	DeleteEmptyDirData bool

	// Hosts is the result for the Preview's spec.hosts. Notes tell the user of what has been left out, or may mislead.
	Hosts, Notes []string
}

// Adapt takes the text that content's chart has given, and returns the text to apply.
func (a *Adapter) Adapt(ctx context.Context, content *Content, rendered *bytes.Buffer) (*bytes.Buffer, error) {
	documents, err := a.read(content, rendered)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, errors.New("there are no objects to apply; check the paths and the values, or remove it with dormouse preview down")
	}
	documents, problems := a.adaptRoutes(documents)
	problems = append(problems, a.checkNamespaces(documents))
	for _, document := range documents {
		problems = append(problems, a.checkScope(document), a.adaptObject(document))
	}
	if err := errors.Join(append(problems, a.seedClaims(ctx, documents))...); err != nil {
		return nil, err
	}
	adapted := &bytes.Buffer{}
	for _, document := range documents {
		text, err := yaml.Marshal(document.Object)
		if err != nil {
			return nil, err
		}
		adapted.WriteString("---\n")
		adapted.Write(text)
	}
	return adapted, nil
}

func (a *Adapter) read(content *Content, rendered *bytes.Buffer) ([]*manifest.Document, error) {
	// Helm would install these in the whole cluster.
	for _, file := range content.Chart.CRDObjects() {
		definitions, err := manifest.Read(file.Filename, bytes.NewReader(file.File.Data))
		if err != nil {
			return nil, err
		}
		for _, definition := range definitions {
			kind := schema.GroupKind{Group: text(definition.Object, "spec", "group"), Kind: text(definition.Object, "spec", "names", "kind")}
			if _, err := a.API.RESTMapper().RESTMapping(kind); err != nil {
				return nil, fmt.Errorf("%s belongs to the whole cluster, so a preview cannot install it; have an administrator apply it",
					describe(definition))
			}
		}
	}
	if rendered.Len() == 0 {
		return content.Plain, nil
	}
	documents, err := manifest.Read("the chart's output", rendered)
	for _, document := range documents {
		document.File = cmp.Or(document.GetAnnotations()[templateAnnotation], document.File)
		document.Line = 0
	}
	return documents, err
}

func describe(document *manifest.Document) string {
	where := document.File
	if document.Line > 0 {
		where += fmt.Sprint(":", document.Line)
	}
	return strings.TrimSpace(document.GetKind()+" "+document.GetName()) + " (" + where + ")"
}

// checkScope fails for an object that would be outside the preview's namespace. It would be shared with production or with other
// previews, and nothing would delete it.
func (a *Adapter) checkScope(document *manifest.Document) error {
	isNamespaced, err := a.API.IsObjectNamespaced(&document.Unstructured)
	switch {
	case meta.IsNoMatchError(err):
		return fmt.Errorf("%s: this cluster has no such kind in %s; correct it, switch it off for previews, or have its CRD installed",
			describe(document), document.GetAPIVersion())
	case err != nil:
		return fmt.Errorf("%s: %w", describe(document), err)
	case !isNamespaced:
		return fmt.Errorf("%s belongs to the whole cluster, so a preview cannot have it; leave it out, or have an administrator create it",
			describe(document))
	}
	return nil
}

// checkNamespaces gives one error for all objects that name another namespace, since one line of a kustomization does that to all.
func (a *Adapter) checkNamespaces(documents []*manifest.Document) error {
	fixed := slices.DeleteFunc(slices.Clone(documents), func(document *manifest.Document) bool {
		return document.GetNamespace() == "" || document.GetNamespace() == a.Preview.Name
	})
	if len(fixed) == 0 {
		return nil
	}
	others := ""
	if len(fixed) > 1 {
		others = ", and " + health.Count(len(fixed)-1, "more object") + " a fixed one too"
	}
	return fmt.Errorf("%s has the fixed namespace %s%s; remove that from the file or the kustomization, or write {{ .Release.Namespace }}",
		describe(fixed[0]), fixed[0].GetNamespace(), others)
}

func (a *Adapter) adaptObject(document *manifest.Document) error {
	object := &document.Unstructured
	switch kindOf(document) {
	case "ServiceAccount":
		secrets := list(object.Object, "imagePullSecrets")
		for _, name := range a.Preview.Status.ImagePullSecrets {
			if !slices.ContainsFunc(objects(secrets), func(secret fields) bool { return secret["name"] == name }) {
				secrets = append(secrets, fields{"name": name})
				object.Object["imagePullSecrets"] = secrets
			}
		}
	case "Job.batch", "Pod":
		digest, err := children.Digest(&struct{ Spec any }{object.Object["spec"]})
		annotate(object, RunDigest, digest)
		return err
	case "Deployment.apps", "StatefulSet.apps":
		if a.DeleteEmptyDirData {
			annotate(object, v1alpha1.AnnotationDeleteEmptyDirData, "true")
		}
	}
	return nil
}

func kindOf(document *manifest.Document) string {
	return document.GroupVersionKind().GroupKind().String()
}

func annotate(object *unstructured.Unstructured, key, value string) {
	mergeMetadata(object.Object, "annotations", labels.Set{key: value})
}
