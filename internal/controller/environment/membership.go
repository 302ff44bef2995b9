package environment

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"sigs.k8s.io/controller-runtime/pkg/builder"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// environmentActor is the actor of the override that suspends a member on behalf of its Environment.
const environmentActor = "dormouse:environment"

const (
	// memberIndex finds an Environment by the "Kind/name" of any member that is a Dormouse kind.
	memberIndex = "member"
	maxReason   = 256
)

// indexMembers must be called once before a Membership is used.
func indexMembers(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &v1alpha1.Environment{}, memberIndex, func(env client.Object) (keys []string) {
		for _, member := range env.(*v1alpha1.Environment).Status.Members {
			if target := targetOf(member.MemberRef); target.Kind != "" {
				keys = append(keys, kube.Key(target.Kind, target.Name))
			}
		}
		return keys
	})
}

// targetOf returns a reference to a member that is a Dormouse kind, and the zero value for any other.
func targetOf(member v1alpha1.MemberRef) v1alpha1.TargetRef {
	if member.APIVersion != v1alpha1.GroupVersion.String() {
		return v1alpha1.TargetRef{}
	}
	return v1alpha1.TargetRef{Kind: member.Kind, Name: member.ObjectName}
}

// inputsOf returns the inputs of the Environment's own power decision. They include no usage, because an Environment
// sleeps when its members do.
func inputsOf(env *v1alpha1.Environment, now time.Time) power.Inputs {
	return power.Inputs{Now: now, Spec: env.Spec.PowerSpec, Status: env.Status.PowerStatus}
}

// keepsAllAwake reports whether an Environment's own decision keeps all its members awake.
func keepsAllAwake(decision power.Decision) bool {
	return decision.Reason == v1alpha1.ReasonWoken || decision.Reason == v1alpha1.ReasonAwakeWindow
}

// Membership makes the members of an Environment sleep and wake with it. It implements power.Groups.
type Membership struct{ Cache client.Reader }

// Follow suspends target if its Environment is stopped, and reports whether the Environment or another member needs it
// awake.
func (m Membership) Follow(ctx context.Context, target v1alpha1.Sleepable, now time.Time) (power.Demand, error) {
	// An object that is not a member is checked against an empty Environment, which demands nothing and lifts any
	// leftover suspension.
	env := &v1alpha1.Environment{}
	if owner := environmentOf(target); owner != nil {
		key := client.ObjectKey{Namespace: target.GetNamespace(), Name: owner.Name}
		err := m.Cache.Get(ctx, key, env, client.UnsafeDisableDeepCopy)
		// If its Environment is gone, the member is about to be deleted or adopted again. Leave its overrides as they
		// are, so that it does not start in the meantime.
		if err != nil || env.UID != owner.UID {
			return power.Demand{}, health.Unobserved("Environment "+owner.Name, client.IgnoreNotFound(err))
		}
	}
	in := inputsOf(env, now)
	decision := power.Decide(in)
	demand := power.Demand{RequeueAfter: power.UntilChange(in)}

	ref := power.RefOf(target)
	isKeptTarget := func(member v1alpha1.RemovedMember) bool { return member.Kept && targetOf(member.MemberRef) == ref }
	isTarget := func(member v1alpha1.MemberStatus) bool { return targetOf(member.MemberRef) == ref }
	var whyStopped string
	switch {
	case slices.ContainsFunc(env.Status.Removed, isKeptTarget):
		whyStopped = env.Name + " no longer has this member, and keeps it for its data"
	case decision.Mode == power.Stopped:
		whyStopped = env.Name + " is " + decision.Message
	case keepsAllAwake(decision):
		demand.NeededBy = "environment/" + env.Name
	default:
		if at := slices.IndexFunc(env.Status.Members, isTarget); at >= 0 {
			demand.NeededBy = neededBy(ctx, m.Cache, env, env.Status.Members[at].Name)
			demand.NeedAllowsDoze = mayDoze(env.Status.Members, env.Status.Members[at].Name)
			if env.Status.Members[at].OnTrial {
				demand.NeededBy = "a change to environment/" + env.Name
				demand.NeedAllowsDoze = false
			}
		}
	}
	if at := slices.IndexFunc(env.Status.Members, isTarget); at >= 0 {
		demand.StartsAfter = startsAfter(env.Status.Members, env.Status.Members[at])
		if hasWaitingPage(target) {
			demand.Group = pageOf(ctx, m.Cache, env, env.Status.Members[at].Name)
		}
	}

	status := target.GetPowerStatus()
	override := v1alpha1.Override{Actor: environmentActor, Reason: health.ClipTo(whyStopped, maxReason)}
	if whyStopped == "" {
		status.Suspended = power.Release(status.Suspended, environmentActor)
	} else if !slices.Contains(status.Suspended, override) {
		status.Suspended = power.WithOverride(status.Suspended, override)
	}
	return demand, nil
}

// Watch implements power.Groups.
func (m Membership) Watch(controller *builder.Builder, kind string) *builder.Builder {
	return controller.
		Watches(&v1alpha1.WakeRoute{}, m.enqueueNeeded(kind)).
		Watches(&v1alpha1.Environment{}, enqueueMembers(kind))
}

// environmentOf returns the Environment that controls object, or nil.
func environmentOf(object metav1.Object) *metav1.OwnerReference {
	if controller := children.ParentOf(object); controller != nil && controller.Kind == "Environment" {
		return controller
	}
	return nil
}

// neededBy names an awake member that needs the named one, directly or indirectly, or returns "". It checks WakeRoutes
// as well as status, so that a whole chain of needs starts at the first wake request, without waiting for status
// writes.
func neededBy(ctx context.Context, cache client.Reader, env *v1alpha1.Environment, name string) string {
	for _, member := range dependents(env.Status.Members, name) {
		if member.Awake {
			return nameOfMember(member.MemberRef)
		}
		if route := routeOf(ctx, cache, env, member); route != nil && runningOrWaking(route) {
			return nameOfMember(member.MemberRef)
		}
	}
	for _, member := range frontsOf(env.Status.Members, name) {
		// A member that never sleeps has no route, and must not keep a follower awake for good.
		if route := routeOf(ctx, cache, env, member); route != nil && runningOrWaking(route) {
			return nameOfMember(member.MemberRef)
		}
	}
	return ""
}

// nameOfMember returns the name under which a member appears as the cause of another's wake.
func nameOfMember(member v1alpha1.MemberRef) string {
	return strings.ToLower(member.Kind) + "/" + member.ObjectName
}

// dependents returns the members that need the named one, directly or indirectly. members must be in dependency order.
func dependents(members []v1alpha1.MemberStatus, name string) (found []v1alpha1.MemberStatus) {
	reached := map[string]bool{name: true}
	for _, member := range members {
		if slices.ContainsFunc(member.Needs, func(need string) bool { return reached[need] }) {
			reached[member.Name] = true
			found = append(found, member)
		}
	}
	return found
}

// runningOrWaking reports whether a route's target is running, or has been asked to wake.
func runningOrWaking(route *v1alpha1.WakeRoute) bool {
	return power.DepthOf(route.Spec.Gate) == power.DepthRunning || power.WakeRequested(route)
}

// enqueueNeeded enqueues the members of one kind that a route's target needs, when that target wakes or sleeps.
func (m Membership) enqueueNeeded(kind string) handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(ctx context.Context, updated event.UpdateEvent, to power.Queue) {
		route := updated.ObjectNew.(*v1alpha1.WakeRoute)
		if runningOrWaking(route) == runningOrWaking(updated.ObjectOld.(*v1alpha1.WakeRoute)) {
			return
		}
		var envs v1alpha1.EnvironmentList
		// An error can be ignored, because the update of the Environment's status enqueues the same members a moment
		// later.
		_ = m.Cache.List(ctx, &envs, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(route.Namespace),
			client.MatchingFields{memberIndex: kube.Key(route.Spec.Target.Kind, route.Spec.Target.Name)})
		isTarget := func(member v1alpha1.MemberStatus) bool { return targetOf(member.MemberRef) == route.Spec.Target }
		for _, env := range envs.Items {
			for _, member := range env.Status.Members {
				wakers := slices.Concat(dependents(env.Status.Members, member.Name), frontsOf(env.Status.Members, member.Name))
				if targetOf(member.MemberRef).Kind == kind && slices.ContainsFunc(wakers, isTarget) {
					power.Prioritize(to, client.ObjectKey{Namespace: env.Namespace, Name: member.ObjectName})
				}
			}
		}
	}}
}

// enqueueMembers enqueues an Environment's members of one kind when a field that affects them changes.
func enqueueMembers(kind string) handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(_ context.Context, updated event.UpdateEvent, to power.Queue) {
		if equality.Semantic.DeepEqual(fieldsForMembers(updated.ObjectOld), fieldsForMembers(updated.ObjectNew)) {
			return
		}
		env := updated.ObjectNew.(*v1alpha1.Environment)
		var members []v1alpha1.MemberRef
		for _, member := range env.Status.Removed {
			members = append(members, member.MemberRef)
		}
		for _, member := range env.Status.Members {
			members = append(members, member.MemberRef)
		}
		for _, member := range members {
			if targetOf(member).Kind == kind {
				to.Add(ctrl.Request{NamespacedName: client.ObjectKey{Namespace: env.Namespace, Name: member.ObjectName}})
			}
		}
	}}
}

// fieldsForMembers returns a copy of an Environment with only the fields that affect its members' power.
func fieldsForMembers(object client.Object) *v1alpha1.Environment {
	env := object.(*v1alpha1.Environment)
	parts := &v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{Generation: env.Generation}}
	parts.Status.Woken = env.Status.Woken
	parts.Status.Suspended = env.Status.Suspended
	parts.Status.Removed = env.Status.Removed
	for _, member := range env.Status.Members {
		entry := v1alpha1.MemberStatus{MemberRef: member.MemberRef, Needs: member.Needs, Awake: member.Awake, Follows: member.Follows}
		entry.OnTrial = member.OnTrial
		if isStore(member) || member.State == v1alpha1.StateDozing {
			entry.State = member.State
		}
		parts.Status.Members = append(parts.Status.Members, entry)
	}
	return parts
}
