package environment

import (
	"context"
	"net"
	"slices"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// This file has what makes an Environment wake as a SleepGroup does: members with no port follow the others, the clients of a
// store wait for it, and a waiting page shows all that is starting.

// markFollowers lets the Applications with no port sleep. Nothing could wake one, so it runs while a front member does: one that
// sleeps, and that no follower needs. Without such a member they keep running. members must be in dependency order.
func markFollowers(members []planned, sleep *v1alpha1.SleepSpec) {
	var candidates []*planned
	needed := map[string]bool{}
	hasFront := false
	for i := range slices.Backward(members) {
		member := &members[i]
		spec := get[fields](member.object.Object, "spec")
		isServer := kindOf(member.object) == application && spec != nil && spec["job"] == nil && spec["cronJob"] == nil
		mayFollow := isServer && portOf(member.object) == 0 && (spec["sleep"] == nil || spec["sleep"] == true)
		if _, isSwitch := spec["sleep"].(bool); isServer && isSwitch {
			delete(spec, "sleep")
		}
		if mayFollow {
			candidates = append(candidates, member)
		}
		for _, need := range member.needs {
			needed[need] = needed[need] || mayFollow || needed[member.Name]
		}
		hasFront = hasFront || canSleep(member.object) && spec["sleep"] != nil && !needed[member.Name]
	}
	if sleep == nil || !hasFront {
		return
	}
	for _, member := range candidates {
		own := toUnstructured[fields](&v1alpha1.SleepSpec{
			After:           sleep.After,
			DozeAfter:       sleep.DozeAfter,
			AwakeDuring:     sleep.AwakeDuring,
			WithEnvironment: true,
		})
		get[fields](member.object.Object, "spec")["sleep"] = own
		member.follows = true
	}
}

// frontsOf returns the members that keep the named one awake because it follows them.
func frontsOf(members []v1alpha1.MemberStatus, name string) (fronts []v1alpha1.MemberStatus) {
	follows := func(member v1alpha1.MemberStatus) bool { return member.Follows }
	if !slices.ContainsFunc(members, func(member v1alpha1.MemberStatus) bool { return member.Name == name && member.Follows }) {
		return nil
	}
	for _, member := range members {
		canBeWoken := member.Address != "" && targetOf(member.MemberRef).Kind != ""
		if canBeWoken && !slices.ContainsFunc(dependents(members, member.Name), follows) {
			fronts = append(fronts, member)
		}
	}
	return fronts
}

// mayDoze reports whether the named member may doze while others need it. One that is reached by connections goes by its own use.
// A follower has none to go by, and dozes once no front is running.
func mayDoze(members []v1alpha1.MemberStatus, name string) bool {
	return !slices.ContainsFunc(frontsOf(members, name), func(front v1alpha1.MemberStatus) bool {
		return front.Awake && front.State != v1alpha1.StateDozing
	})
}

func isStore(member v1alpha1.MemberStatus) bool {
	_, port, _ := net.SplitHostPort(member.Address)
	number, _ := strconv.ParseInt(port, 10, 32)
	return workloads.IsStorePort(int32(number))
}

// isOnItsWay reports whether member is a store that a wake has yet to bring up.
func isOnItsWay(member v1alpha1.MemberStatus) bool {
	return isStore(member) && (power.IsResting(member.State) || member.State == v1alpha1.StateWaking)
}

// startsAfter names a store that member needs, and that must be running before it starts. It returns "" if there is none.
func startsAfter(members []v1alpha1.MemberStatus, member v1alpha1.MemberStatus) string {
	for _, other := range members {
		if slices.Contains(member.Needs, other.Name) && isOnItsWay(other) && other.State != v1alpha1.StateStopped {
			return nameOfMember(other.MemberRef)
		}
	}
	return ""
}

// pageOf describes, for the named member's waiting page, the members with pods that wake with it.
func pageOf(ctx context.Context, cache client.Reader, env *v1alpha1.Environment, name string) *v1alpha1.RouteGroup {
	page := &v1alpha1.RouteGroup{Name: env.Name, WakeSeconds: env.Status.WakeSeconds}
	isNamed := func(member v1alpha1.MemberStatus) bool { return member.Name == name }
	for _, member := range env.Status.Members {
		wakes := isNamed(member) || member.Follows || slices.ContainsFunc(dependents(env.Status.Members, member.Name), isNamed)
		if route := routeOf(ctx, cache, env, member); wakes && route != nil && route.Spec.Backend.Pods != nil {
			page.Parts = append(page.Parts, v1alpha1.Part{Name: member.Name, Workload: route.Spec.Backend.Pods.Workload()})
		}
	}
	return page
}

// routeOf returns nil for a member that has no WakeRoute. The route belongs to the cache, and must not be changed.
func routeOf(ctx context.Context, cache client.Reader, env *v1alpha1.Environment, member v1alpha1.MemberStatus) *v1alpha1.WakeRoute {
	target := targetOf(member.MemberRef)
	if target.Kind == "" {
		return nil
	}
	var route v1alpha1.WakeRoute
	key := client.ObjectKey{Namespace: env.Namespace, Name: power.RouteName(target)}
	if err := cache.Get(ctx, key, &route, client.UnsafeDisableDeepCopy); err != nil {
		return nil
	}
	return &route
}

func hasWaitingPage(target v1alpha1.Sleepable) bool {
	sleep := target.GetPowerSpec().Sleep
	return sleep != nil && slices.ContainsFunc(sleep.Ports, func(port v1alpha1.PortPolicy) bool { return port.WaitingPage })
}
