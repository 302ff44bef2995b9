package power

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

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// EnvironmentActor holds a member stopped for its Environment.
const EnvironmentActor = "dormouse:environment"

const (
	// memberIndex finds an Environment by the "Kind/name" of a member of our API.
	memberIndex = "member"
	maxReason   = 256
)

// IndexMembers must be called once if the Governor has Environments.
func IndexMembers(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &v1alpha1.Environment{}, memberIndex, func(env client.Object) (keys []string) {
		for _, member := range env.(*v1alpha1.Environment).Status.Members {
			if target := targetOf(member.MemberRef); target.Kind != "" {
				keys = append(keys, kube.Key(target.Kind, target.Name))
			}
		}
		return keys
	})
}

// targetOf returns the zero value for a member of another API.
func targetOf(member v1alpha1.MemberRef) v1alpha1.TargetRef {
	if member.APIVersion != v1alpha1.GroupVersion.String() {
		return v1alpha1.TargetRef{}
	}
	return v1alpha1.TargetRef{Kind: member.Kind, Name: member.ObjectName}
}

// EnvironmentInputs returns what decides for an Environment as a whole. Whether it sleeps is up to its members.
func EnvironmentInputs(env *v1alpha1.Environment, now time.Time) Inputs {
	return Inputs{Now: now, Spec: env.Spec.PowerSpec, Status: env.Status.PowerStatus}
}

// Holds reports whether an Environment's own decision keeps all its members awake.
func Holds(decision Decision) bool {
	return decision.Reason == v1alpha1.ReasonWoken || decision.Reason == v1alpha1.ReasonAwakeWindow
}

// followEnvironment brings what a member's Environment asks of it into its status and its subject, and returns when that can next change.
func (g *Governor) followEnvironment(ctx context.Context, subject *Subject, now time.Time) (time.Duration, error) {
	if !g.Environments {
		return 0, nil
	}
	status, target, env := subject.Target.GetPowerStatus(), RefOf(subject.Target), &v1alpha1.Environment{}
	if owner := children.EnvironmentOf(subject.Target); owner != nil {
		err := g.Client.Get(ctx, client.ObjectKey{Namespace: subject.Target.GetNamespace(), Name: owner.Name}, env, client.UnsafeDisableDeepCopy)
		// With its Environment gone it is about to be collected, or taken back, and should not start meanwhile.
		if err != nil || env.UID != owner.UID {
			return 0, health.Unobserved("Environment "+owner.Name, client.IgnoreNotFound(err))
		}
	}
	in := EnvironmentInputs(env, now)
	decision, stop := Decide(in), ""
	switch {
	case slices.ContainsFunc(env.Status.Removed, func(member v1alpha1.RemovedMember) bool { return member.Kept && targetOf(member.MemberRef) == target }):
		stop = env.Name + " no longer has this member, and keeps it for its data"
	case decision.Mode == Stopped:
		stop = env.Name + " is " + decision.Message
	case subject.NeededBy != "":
	case Holds(decision):
		subject.NeededBy = "environment/" + env.Name
	default:
		if at := slices.IndexFunc(env.Status.Members, func(member v1alpha1.MemberStatus) bool { return targetOf(member.MemberRef) == target }); at >= 0 {
			subject.NeededBy = g.NeededBy(ctx, env, env.Status.Members[at].Name)
		}
	}
	if entry := (v1alpha1.Override{Actor: EnvironmentActor, Reason: health.ClipTo(stop, maxReason)}); stop == "" {
		status.Suspended = Release(status.Suspended, EnvironmentActor)
	} else if !slices.Contains(status.Suspended, entry) {
		status.Suspended = Hold(status.Suspended, entry)
	}
	return UntilChange(in), nil
}

// NeededBy names a member that is awake and needs the named one, directly or through others, or returns "".
// It looks at routes too, so that a whole chain starts on the first request for a wake, with no write in between.
func (g *Governor) NeededBy(ctx context.Context, env *v1alpha1.Environment, name string) string {
	for _, member := range Dependents(env.Status.Members, name) {
		awake := member.Awake
		if target := targetOf(member.MemberRef); !awake && target.Kind != "" {
			var route v1alpha1.WakeRoute
			awake = g.Client.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: RouteName(target)}, &route, client.UnsafeDisableDeepCopy) == nil && up(&route)
		}
		if awake {
			return NameOfMember(member.MemberRef)
		}
	}
	return ""
}

// NameOfMember is how a wake names the member that needed it.
func NameOfMember(member v1alpha1.MemberRef) string {
	return strings.ToLower(member.Kind) + "/" + member.ObjectName
}

// Dependents returns the members that need the named one, directly or through others. Each member must come after its needs.
func Dependents(members []v1alpha1.MemberStatus, name string) (found []v1alpha1.MemberStatus) {
	reached := map[string]bool{name: true}
	for _, member := range members {
		if slices.ContainsFunc(member.Needs, func(need string) bool { return reached[need] }) {
			reached[member.Name], found = true, append(found, member)
		}
	}
	return found
}

// up reports whether a route's target runs, or has been asked to.
func up(route *v1alpha1.WakeRoute) bool { return Runs(route.Spec.Gate) || wakeAsked(route) }

// needsFollow enqueues the members of one kind that a route's target needs, when it comes up or goes down.
func (g *Governor) needsFollow(kind string) handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(ctx context.Context, updated event.UpdateEvent, to queue) {
		route := updated.ObjectNew.(*v1alpha1.WakeRoute)
		if up(route) == up(updated.ObjectOld.(*v1alpha1.WakeRoute)) {
			return
		}
		var envs v1alpha1.EnvironmentList
		// If this fails, the Environment's own status brings the same news a moment later.
		_ = g.Client.List(ctx, &envs, kube.Unsynced, client.UnsafeDisableDeepCopy, client.InNamespace(route.Namespace),
			client.MatchingFields{memberIndex: kube.Key(route.Spec.Target.Kind, route.Spec.Target.Name)})
		isTarget := func(member v1alpha1.MemberStatus) bool { return targetOf(member.MemberRef) == route.Spec.Target }
		for _, env := range envs.Items {
			for _, member := range env.Status.Members {
				if targetOf(member.MemberRef).Kind == kind && slices.ContainsFunc(Dependents(env.Status.Members, member.Name), isTarget) {
					hurry(to, client.ObjectKey{Namespace: env.Namespace, Name: member.ObjectName})
				}
			}
		}
	}}
}

// membersFollow enqueues an Environment's members of one kind, when anything changes that they go by.
func membersFollow(kind string) handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(_ context.Context, updated event.UpdateEvent, to queue) {
		if equality.Semantic.DeepEqual(followed(updated.ObjectOld), followed(updated.ObjectNew)) {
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

// followed returns only the parts of an Environment that its members go by.
func followed(object client.Object) *v1alpha1.Environment {
	env := object.(*v1alpha1.Environment)
	parts := &v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{Generation: env.Generation}}
	parts.Status.Woken, parts.Status.Suspended, parts.Status.Removed = env.Status.Woken, env.Status.Suspended, env.Status.Removed
	for _, member := range env.Status.Members {
		parts.Status.Members = append(parts.Status.Members, v1alpha1.MemberStatus{MemberRef: member.MemberRef, Needs: member.Needs, Awake: member.Awake})
	}
	return parts
}
