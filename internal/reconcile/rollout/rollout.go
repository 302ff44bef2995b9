// Package rollout says how far the rollout of a Deployment, StatefulSet or DaemonSet has come.
// The verdict is kstatus's, so it agrees with Flux, Helm and other tools that wait for workloads.
package rollout

import (
	"math"
	"reflect"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Status is the state of one workload's rollout.
type Status struct {
	// Observed is true once the workload's controller has seen its latest spec. The other fields are unset until then.
	Observed bool
	// Complete is true if all pods are available, and as up to date as the update strategy allows.
	Complete bool
	// Overdue is true if the rollout has passed its progress deadline.
	Overdue bool
	// Refusal says why pods cannot be created, such as an exceeded quota.
	Refusal string
	// Message says what an incomplete rollout is waiting for.
	Message string
}

// Of returns the status of workload, which may be typed or unstructured.
func Of(workload client.Object) Status {
	object, err := copyAsUnstructured(workload)
	if err != nil {
		return Status{Message: err.Error()}
	}
	observed, _, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration")
	if observed < object.GetGeneration() {
		return Status{Message: "its controller has yet to see it"}
	}

	judgeByPods(object.Object)
	result, err := kstatus.Compute(object)
	if err != nil {
		return Status{Observed: true, Message: err.Error()}
	}
	return Status{
		Observed: true,
		Complete: result.Status == kstatus.CurrentStatus,
		Overdue:  result.Status == kstatus.FailedStatus,
		Refusal:  refusalOf(object),
		Message:  result.Message,
	}
}

func copyAsUnstructured(workload client.Object) (*unstructured.Unstructured, error) {
	if object, ok := workload.(*unstructured.Unstructured); ok {
		return object.DeepCopy(), nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(workload)
	object := &unstructured.Unstructured{Object: content}
	// A typed object that a client has read does not carry its kind.
	object.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(reflect.TypeOf(workload).Elem().Name()))
	return object, err
}

// judgeByPods edits the two kinds of spec for which kstatus would not look at the pods. It calls a StatefulSet
// with the OnDelete strategy complete before any pod is ready, and a paused Deployment never complete.
func judgeByPods(workload map[string]any) {
	spec, _ := workload["spec"].(map[string]any)
	strategy, _, _ := unstructured.NestedString(spec, "updateStrategy", "type")
	if strategy == string(appsv1.OnDeleteStatefulSetStrategyType) {
		// A partition above every ordinal also leaves all old pods in place.
		spec["updateStrategy"] = map[string]any{"rollingUpdate": map[string]any{"partition": int64(math.MaxInt32)}}
	}
	if spec["paused"] == true {
		delete(spec, "progressDeadlineSeconds")
	}
}

func refusalOf(object *unstructured.Unstructured) string {
	parsed, err := kstatus.GetObjectWithConditions(object.Object)
	if err != nil {
		return ""
	}
	for _, condition := range parsed.Status.Conditions {
		if condition.Type == string(appsv1.DeploymentReplicaFailure) && condition.Status == corev1.ConditionTrue {
			return condition.Message
		}
	}
	return ""
}
