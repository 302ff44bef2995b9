package environment

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
)

// memberHealth is the health of a member's object, in terms that apply to every kind.
type memberHealth struct {
	state        v1alpha1.State
	ready, awake bool
	// failed means that waiting will not help.
	failed bool
	why    string
}

// condition is a status condition of an unstructured object.
type condition struct {
	present, isTrue bool
	message         string
}

func conditionOf(object *unstructured.Unstructured, kind string) condition {
	found := find(get[items](object.Object, "status.conditions"), "type", kind)
	return condition{found != nil, found["status"] == "True", cmp.Or(get[string](found, "message"), get[string](found, "reason"))}
}

// assess derives an object's health from its status. isOurs means that it is a Dormouse kind, and so will get a Ready
// condition.
func assess(object *unstructured.Unstructured, isOurs bool) (s memberHealth) {
	observed := get[int64](object.Object, "status.observedGeneration")
	switch kind := kindOf(object); {
	case isOurs:
		s = assessOurs(object)
	case kind == job:
		s = assessJob(object)
	case kind == pod:
		s = assessPod(object)
	case kind == deployment || kind == statefulSet:
		s = assessWorkload(object)
	case kind.Group == gatewayAPIGroup && strings.HasSuffix(kind.Kind, "Route"):
		s = assessRoute(object)
	default:
		// Like kstatus, treat an object that has no Ready condition as ready.
		ready := conditionOf(object, v1alpha1.ConditionReady)
		stalled := conditionOf(object, v1alpha1.ConditionStalled)
		s = memberHealth{
			state:  v1alpha1.StateCreated,
			ready:  ready.isTrue || !ready.present,
			failed: stalled.isTrue,
			why:    cmp.Or(ready.message, stalled.message),
		}
	}
	switch {
	case object.GetDeletionTimestamp() != nil:
		s.ready = false
		s.failed = false
		s.why = "it is being deleted, and will be made again"
	case observed != object.GetGeneration() && (observed != 0 || isOurs):
		s.ready = false
		s.failed = false
		s.why = "its controller has yet to see it"
	case s.failed:
		s.ready = false
	case s.ready:
		s.why = ""
	}
	return s
}

func assessOurs(object *unstructured.Unstructured) memberHealth {
	ready := conditionOf(object, v1alpha1.ConditionReady)
	kind := kindOf(object)
	s := memberHealth{
		state:  v1alpha1.StateCreated,
		ready:  ready.isTrue,
		failed: conditionOf(object, v1alpha1.ConditionStalled).isTrue,
		why:    ready.message,
	}
	if kind != application && kind != task && portOf(object) == 0 {
		return s
	}
	s.state = cmp.Or(v1alpha1.State(get[string](object.Object, "status.state")), v1alpha1.StateStarting)
	once := get[fields](object.Object, "spec.job") != nil || kind == task && get[string](object.Object, "spec.schedule") == ""
	s.ready = s.ready && (!once || s.state == v1alpha1.StateCompleted)
	// A member that is falling asleep still counts as awake, because it may have more to write to the members that it needs.
	switch s.state {
	case v1alpha1.StateStarting, v1alpha1.StateRunning, v1alpha1.StateDozing, v1alpha1.StateWaking, v1alpha1.StateFallingAsleep:
		s.awake = true
	case v1alpha1.StateFailed:
		s.awake = !once && kind != task
	default:
		s.awake = false
	}
	return s
}

func assessJob(object *unstructured.Unstructured) memberHealth {
	run := jobs.RunOf(asJob(object))
	if run.Result == v1alpha1.RunFailed {
		return memberHealth{
			state:  v1alpha1.StateFailed,
			failed: true,
			why: fmt.Sprintf("its Job failed: %s; see why with: kubectl logs -n %s job/%s, and delete the Job to run it again",
				run.Message, object.GetNamespace(), object.GetName()),
		}
	}
	if run.Result == v1alpha1.RunSucceeded {
		return memberHealth{state: v1alpha1.StateCompleted, ready: true}
	}
	return memberHealth{state: v1alpha1.StateRunning, awake: true, why: "its Job is running"}
}

func assessPod(object *unstructured.Unstructured) memberHealth {
	switch phase := get[string](object.Object, "status.phase"); {
	case phase == "Succeeded":
		return memberHealth{state: v1alpha1.StateCompleted, ready: true}
	case phase == "Failed":
		return memberHealth{state: v1alpha1.StateFailed, failed: true, why: "its pod failed; see its logs, and delete it to run it again"}
	case conditionOf(object, v1alpha1.ConditionReady).isTrue:
		return memberHealth{state: v1alpha1.StateRunning, ready: true, awake: true}
	}
	return memberHealth{state: v1alpha1.StateStarting, awake: true, why: "its pod is not ready"}
}

func assessWorkload(object *unstructured.Unstructured) memberHealth {
	progress := rollout.Of(object)
	switch {
	case get[int64](object.Object, "spec.replicas") == 0:
		return memberHealth{state: v1alpha1.StateStopped, ready: true}
	case progress.Complete:
		return memberHealth{state: v1alpha1.StateRunning, ready: true, awake: true}
	case progress.Overdue:
		why := cmp.Or(conditionOf(object, "Progressing").message, progress.Message)
		return memberHealth{state: v1alpha1.StateFailed, awake: true, failed: true, why: why}
	}
	return memberHealth{
		state: v1alpha1.StateStarting,
		awake: true,
		why:   "its rollout is under way: " + cmp.Or(progress.Refusal, progress.Message),
	}
}

const gatewayAPIGroup = "gateway.networking.k8s.io"

// assessRoute is for the routes of Gateway API, which have no Ready condition. Each Gateway that a route names says for
// itself whether it has accepted the route.
func assessRoute(object *unstructured.Unstructured) memberHealth {
	notReady := func(format string, args ...any) memberHealth {
		return memberHealth{state: v1alpha1.StateCreated, why: fmt.Sprintf(format, args...)}
	}
	for _, wanted := range get[items](object.Object, "spec.parentRefs") {
		gateway := parentName(wanted, object.GetNamespace())
		var conditions items
		for _, parent := range get[items](object.Object, "status.parents") {
			if parentName(get[fields](parent, "parentRef"), object.GetNamespace()) == gateway {
				conditions = get[items](parent, "conditions")
			}
		}
		accepted := find(conditions, "type", "Accepted")
		observed := get[int64](accepted, "observedGeneration")
		if accepted == nil || observed != 0 && observed != object.GetGeneration() {
			return notReady("the Gateway %s has not accepted it yet; check that the Gateway exists, and that its controller runs", gateway)
		}
		for _, condition := range []fields{accepted, find(conditions, "type", "ResolvedRefs")} {
			if condition["status"] == "False" {
				return notReady("the Gateway %s refuses it: %s; check that Gateway's listeners and their allowedRoutes",
					gateway, strings.TrimSpace(get[string](condition, "reason")+" "+get[string](condition, "message")))
			}
		}
	}
	return memberHealth{state: v1alpha1.StateCreated, ready: true}
}

// parentName returns "namespace/name" for a route's parentRef, followed by the listener if it names one.
func parentName(ref any, routeNamespace string) string {
	return path.Join(cmp.Or(get[string](ref, "namespace"), routeNamespace), get[string](ref, "name"), get[string](ref, "sectionName"))
}
