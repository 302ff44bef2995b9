package environment

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func ours(kind string) schema.GroupKind { return v1alpha1.GroupVersion.WithKind(kind).GroupKind() }

// The kinds that are treated in a way of their own.
var (
	application, device, task, instance = ours("Application"), ours("RedroidInstance"), ours("RedroidTask"), ours("Instance")
	disk, devenv, nested                = ours("Disk"), ours("Devenv"), ours("Environment")

	service, pod, claim     = schema.GroupKind{Kind: "Service"}, schema.GroupKind{Kind: "Pod"}, schema.GroupKind{Kind: "PersistentVolumeClaim"}
	secret, job             = schema.GroupKind{Kind: "Secret"}, schema.GroupKind{Group: "batch", Kind: "Job"}
	deployment, statefulSet = schema.GroupKind{Group: "apps", Kind: "Deployment"}, schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

func kindOf(object *unstructured.Unstructured) schema.GroupKind {
	return object.GroupVersionKind().GroupKind()
}

func kindIn(ref v1alpha1.MemberRef) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
}

func sameObject(a, b v1alpha1.MemberRef) bool {
	return a.ObjectName == b.ObjectName && kindIn(a).GroupKind() == kindIn(b).GroupKind()
}

// holdsData is true of the kinds whose data would go with them. An Application's claim outlives it.
func holdsData(kind schema.GroupKind) bool {
	return slices.Contains([]schema.GroupKind{claim, disk, instance, devenv}, kind)
}

// replacedOnChange is true of the kinds that Kubernetes does not let change.
func replacedOnChange(kind schema.GroupKind) bool { return kind == job || kind == pod }

// portOf returns the first port of the Service that has object's name, or zero if there will be none.
func portOf(object *unstructured.Unstructured) int64 {
	const adb, ssh, apiServer = 5555, 22, 443
	at := func(path string) int64 { return get[int64](object.Object, path) }
	switch kindOf(object) {
	case application:
		return cmp.Or(at("spec.service.ports.port"), at("spec.deploymentConfig.service.ports.port"), at("spec.port"))
	case service:
		return at("spec.ports.port")
	case instance:
		return cmp.Or(at("spec.ports"), ssh)
	case device:
		return cmp.Or(at("spec.adbPort"), adb)
	case devenv:
		return apiServer
	}
	return 0
}

// canSleep is true of what a connection could wake again.
func canSleep(object *unstructured.Unstructured) bool {
	headless := cmp.Or(get[string](object.Object, "spec.service.clusterIP"), get[string](object.Object, "spec.deploymentConfig.service.clusterIP")) == "None"
	return kindOf(object) != service && portOf(object) != 0 && !headless
}

// adapt gives a member the sleep of its Environment unless it says sleep: false, and has its one run follow a change and leave its result.
func adapt(object *unstructured.Unstructured, sleep *v1alpha1.SleepSpec) {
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
		if delete(spec, "sleep"); sleep != nil {
			spec["sleep"] = plain[fields](sleep)
		}
	}
}
