package omni

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

//go:embed cluster.tmpl
var plainTemplate string

// safeScalar matches values that are a single YAML scalar wherever a template puts them: quoted or not, and in YAML
// that is embedded in YAML. No escaping would be correct in all of those places.
var safeScalar = regexp.MustCompile(`^[A-Za-z0-9][-_.+/=A-Za-z0-9]*$`)

// values is the data that a template is rendered with. Its exported fields and methods have the names that Tanuu's
// templates use.
type values struct {
	Name, K8sVersion, TalosVersion string

	owner    string
	machines map[v1alpha1.Pool][]string
	// credentials has an entry for each integration that is set, which is nil while its Secret cannot be read.
	credentials map[devenv.Integration]map[string][]byte
	// used lists the credentials that the template has read, so that they can be redacted from messages.
	used []string
}

func (v *values) ControlPlane() string { return v.lines(v1alpha1.PoolControl) }
func (v *values) Workers() string      { return v.lines(v1alpha1.PoolWorker) }
func (v *values) Gpus() string         { return v.lines(v1alpha1.PoolGPU) }
func (v *values) Gpu() bool            { return len(v.machines[v1alpha1.PoolGPU]) > 0 }

func (v *values) TailScaleClientID() (string, error) {
	return v.credential(devenv.Tailscale, "client_id")
}

func (v *values) TailScaleClientSecret() (string, error) {
	return v.credential(devenv.Tailscale, "client_secret")
}

func (v *values) GitHubToken() (string, error) { return v.credential(devenv.GitHub, "token") }

func (v *values) OnePasswordConnectToken() (string, error) {
	return v.credential(devenv.OnePassword, "token")
}

func (v *values) lines(pool v1alpha1.Pool) string {
	var lines []string
	for _, id := range v.machines[pool] {
		lines = append(lines, fmt.Sprintf("  - %q", id))
	}
	return strings.Join(lines, "\n")
}

func (v *values) credential(integration devenv.Integration, key string) (string, error) {
	data, set := v.credentials[integration]
	switch {
	case !set:
		return "", nil
	case data == nil:
		// Rendering an empty value would remove the credential from a working cluster.
		return "", health.Waiting(v1alpha1.ReasonNotFound,
			"the template needs the Secret of integrations.%s; nothing is changed until that can be read",
			integration)
	case !safeScalar.Match(data[key]):
		return "", health.Stalled(v1alpha1.ReasonInvalidTemplate,
			"the key %s of the Secret of integrations.%s goes into the template, so it may have only letters, "+
				"digits and -_.+/= and must start with one of the first two; correct it",
			key, integration)
	}
	v.used = append(v.used, string(data[key]))
	return string(data[key]), nil
}

// render executes the template text, and annotates the resulting cluster with its owner. name identifies the template
// in messages.
func (v *values) render(name, text string) ([]byte, error) {
	var rendered bytes.Buffer
	var marked []byte
	parsed, err := template.New("cluster.tmpl").Parse(text)
	if err == nil {
		err = parsed.Execute(&rendered, v)
	}
	if err == nil {
		marked, err = v.checkAndMark(&rendered)
	}
	if problem, ok := errors.AsType[*health.Problem](err); ok {
		return nil, problem
	}
	if err != nil {
		return nil, health.Stalled(v1alpha1.ReasonInvalidTemplate,
			"the template %s: %s; name another in templateCM, or ask an administrator to correct it",
			name, redact(err.Error(), v.used))
	}
	return marked, nil
}

// checkAndMark adds the owner annotation to a rendered template. It rejects one that would change another cluster, or
// that omits one of this cluster's machines.
func (v *values) checkAndMark(rendered io.Reader) ([]byte, error) {
	var out bytes.Buffer
	decoder := yaml.NewDecoder(rendered)
	encoder := yaml.NewEncoder(&out)
	count := map[string]int{}
	listed := map[string][]string{}
	for {
		var document yaml.Node
		var head struct {
			Kind, Name string
			Machines   []string
		}
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		// A false conditional in the template leaves an empty document, which omnictl would reject.
		if document.Content[0].Tag == "!!null" {
			continue
		}
		if err := document.Decode(&head); err != nil {
			return nil, err
		}
		count[head.Kind]++
		listed[head.Kind] = append(listed[head.Kind], head.Machines...)
		if head.Kind == "Cluster" {
			if head.Name != v.Name {
				return nil, errors.New("the name of its Cluster must be {{ .Name }}")
			}
			annotations := field(document.Content[0], "annotations")
			*field(annotations, v1alpha1.AnnotationOwner) = yaml.Node{Kind: yaml.ScalarNode, Value: v.owner}
		}
		if err := encoder.Encode(&document); err != nil {
			return nil, err
		}
	}
	if count["Cluster"] != 1 || count["ControlPlane"] != 1 {
		return nil, errors.New("it must have one Cluster and one ControlPlane")
	}
	for _, place := range []struct {
		pool        v1alpha1.Pool
		kind, value string
	}{
		{v1alpha1.PoolControl, "ControlPlane", "ControlPlane"},
		{v1alpha1.PoolWorker, "Workers", "Workers"},
		{v1alpha1.PoolGPU, "Workers", "Gpus"},
	} {
		if slices.ContainsFunc(v.machines[place.pool], func(id string) bool { return !slices.Contains(listed[place.kind], id) }) {
			return nil, fmt.Errorf("no %s has {{ .%s }} as its machines", place.kind, place.value)
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// field returns the value of key in mapping, adding the key if it is missing. A node that is not a mapping is first
// replaced with an empty one.
func field(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind != yaml.MappingNode {
		*mapping = yaml.Node{Kind: yaml.MappingNode}
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	value := &yaml.Node{}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}
