package environment

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

func ours(kind string) schema.GroupKind { return v1alpha1.GroupVersion.WithKind(kind).GroupKind() }

// The kinds of members that need special handling.
var (
	application = ours("Application")
	device      = ours("RedroidInstance")
	task        = ours("RedroidTask")
	instance    = ours("Instance")
	devenv      = ours("Devenv")
	nested      = ours("Environment")

	service     = schema.GroupKind{Kind: "Service"}
	pod         = schema.GroupKind{Kind: "Pod"}
	pvc         = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	secret      = schema.GroupKind{Kind: "Secret"}
	job         = schema.GroupKind{Group: "batch", Kind: "Job"}
	deployment  = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	statefulSet = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

// kindInfo returns the entry for kind in the table of Dormouse's kinds, or the zero value for any other kind.
func kindInfo(kind schema.GroupKind) kinds.Kind {
	if kind.Group != v1alpha1.GroupVersion.Group {
		return kinds.Kind{}
	}
	return kinds.Named(kind.Kind)
}

func kindOf(object *unstructured.Unstructured) schema.GroupKind {
	return object.GroupVersionKind().GroupKind()
}

func kindIn(ref v1alpha1.MemberRef) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
}

func sameObject(a, b v1alpha1.MemberRef) bool {
	return a.ObjectName == b.ObjectName && kindIn(a).GroupKind() == kindIn(b).GroupKind()
}

// storesData reports whether deleting an object of kind would delete data. That is not so for an Application, whose PVC
// outlives it.
func storesData(kind schema.GroupKind) bool {
	return kind == pvc || kindInfo(kind).HoldsData
}

// replacedOnChange reports whether kind is immutable in Kubernetes, so that a change means deleting and recreating the
// object.
func replacedOnChange(kind schema.GroupKind) bool { return kind == job || kind == pod }

// portOf returns the first port of the Service that has object's name, or zero if there will be none.
func portOf(object *unstructured.Unstructured) int64 {
	if kindOf(object) == service {
		return get[int64](object.Object, "spec.ports.port")
	}
	backend := kindInfo(kindOf(object)).Backend
	if backend == nil {
		return 0
	}
	for _, field := range backend.PortFields {
		if port := get[int64](object.Object, field); port != 0 {
			return port
		}
	}
	return backend.DefaultPort
}

// canSleep reports whether object has a port through which a connection could wake it.
func canSleep(object *unstructured.Unstructured) bool {
	headless := cmp.Or(
		get[string](object.Object, "spec.service.clusterIP"),
		get[string](object.Object, "spec.deploymentConfig.service.clusterIP"),
	) == "None"
	return kindOf(object) != service && portOf(object) != 0 && !headless
}

// applyDefaults adjusts a member's spec for its Environment. A Job loses its ttlSecondsAfterFinished so that its result
// stays, and an Application's job reruns when it changes. A member that can sleep inherits the Environment's sleep
// settings, unless it has its own or says sleep: false.
func applyDefaults(object *unstructured.Unstructured, sleep *v1alpha1.SleepSpec) {
	spec := get[fields](object.Object, "spec")
	switch {
	case spec == nil:
	case kindOf(object) == job:
		delete(spec, "ttlSecondsAfterFinished")
	case kindOf(object) == application && spec["job"] != nil && spec["jobUpdatePolicy"] == nil:
		spec["jobUpdatePolicy"] = string(v1alpha1.JobUpdateRerun)
	case !canSleep(object):
	case spec["sleep"] == false:
		delete(spec, "sleep")
	case spec["sleep"] == nil || spec["sleep"] == true:
		delete(spec, "sleep")
		if sleep != nil {
			spec["sleep"] = toUnstructured[fields](sleep)
		}
	}
}
