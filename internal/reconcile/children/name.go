package children

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Kubernetes' recommended labels.
const (
	labelName      = "app.kubernetes.io/name"
	labelInstance  = "app.kubernetes.io/instance"
	labelComponent = "app.kubernetes.io/component"
)

// Name joins parts with dashes. If the result is too long for a Service, it is truncated and ends in a hash of the full
// name.
func Name(parts ...string) string {
	name := strings.ToLower(strings.Join(parts, "-"))
	if len(name) <= validation.DNS1035LabelMaxLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fit(name, sum[:5], validation.DNS1035LabelMaxLength)
}

// UniqueName joins parts with dashes, and always appends a hash, so that "a-b" with "c" differs from "a" with "b-c".
// The result has at most limit characters. salt changes the hash without appearing in the name.
func UniqueName(limit int, salt string, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(append(parts[:len(parts):len(parts)], salt), "/")))
	return fit(strings.ReplaceAll(strings.Join(parts, "-"), ".", "-"), sum[:4], limit)
}

func fit(name string, hash []byte, limit int) string {
	suffix := fmt.Sprintf("-%x", hash)
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], "-.") + suffix
}

// StandardLabels returns Kubernetes' recommended labels. They leave out our version, so that an upgrade rewrites no child.
func StandardLabels(name, component string) labels.Set {
	return labels.Set{labelName: name, labelInstance: name, labelComponent: component}
}

// hasOurInstanceLabel reports whether object has the instance label as StandardLabels sets it. A child without an owner
// reference must not have it: Argo CD would treat the child as a leftover of its own application of that name, and
// prune it.
func hasOurInstanceLabel(object metav1.Object) bool {
	set := object.GetLabels()
	return set[labelInstance] != "" && set[labelInstance] == set[labelName] && set[labelComponent] != ""
}

func withoutKey(set map[string]string, key string) map[string]string {
	rest := maps.Clone(set)
	delete(rest, key)
	return rest
}
