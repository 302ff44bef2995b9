// Package importer converts the manifests of the operators that Dormouse replaces, which it calls the originals.
package importer

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Result is what one object becomes.
type Result struct {
	Objects []*unstructured.Unstructured
	// Warnings say what could not be converted, and what will behave differently.
	Warnings []string
}

// Originals lists, for messages, the operators whose manifests can be converted.
const Originals = "OtterScale's simple-operator, redroid-operator, Tanuu, Spheric and Tiny Systems"

// converters maps each API group of the originals to its conversion.
var converters = map[string]func(*unstructured.Unstructured) (Result, error){
	"workload.otterscale.io":   convertOtterScale,
	"redroid.isning.moe":       convertRedroid,
	"tanuu.dev":                convertTanuu,
	"tanuu.dev.envs":           convertTanuu,
	"core.spheric.cloud":       convertSpheric,
	"compute.spheric.cloud":    convertSpheric,
	"storage.spheric.cloud":    convertSpheric,
	"networking.spheric.cloud": convertSpheric,
	"ipam.spheric.cloud":       convertSpheric,
	"operator.tinysystems.io":  convertTiny,
}

var errNoCounterpart = errors.New("has no counterpart in Dormouse")

const removeIt = "; remove it from the input"

// noCounterpart returns the error for a kind that cannot be converted. instead is optional advice, and must begin with
// a colon.
func noCounterpart(kind, instead string) error {
	return fmt.Errorf("the kind %s %w%s%s", kind, errNoCounterpart, instead, removeIt)
}

// Converts reports whether object belongs to one of the originals.
func Converts(object *unstructured.Unstructured) bool {
	return converters[object.GroupVersionKind().Group] != nil
}

// Convert converts an object for which Converts is true.
func Convert(object *unstructured.Unstructured) (Result, error) {
	return converters[object.GroupVersionKind().Group](object.DeepCopy())
}

// moveToDormouse moves object into Dormouse's API group, removes its status and server-set metadata, and adds it to result.
func moveToDormouse(object *unstructured.Unstructured, result *Result) {
	object.SetAPIVersion(v1alpha1.GroupVersion.String())
	delete(object.Object, "status")
	if len(object.GetOwnerReferences()) > 0 {
		result.warn("metadata.ownerReferences is dropped, so deleting that owner will not delete this")
	}
	for _, name := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
		"managedFields", "selfLink", "ownerReferences", "finalizers",
	} {
		unstructured.RemoveNestedField(object.Object, "metadata", name)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
	annotations, found, err := unstructured.NestedMap(object.Object, "metadata", "annotations")
	if found && err == nil && len(annotations) == 0 {
		object.SetAnnotations(nil)
	}
	result.Objects = append(result.Objects, object)
}

func (r *Result) warn(message string) { r.Warnings = append(r.Warnings, message) }
