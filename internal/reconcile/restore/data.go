package restore

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// A restore creates objects in any order. An owner that came before a child with data would make an empty one in
// its place, and the restore would then skip the real one. So an owner records each such child with its own UID.
// A record with another UID shows that the owner has been restored, and that the child is still to come.

// Awaited returns a problem if owner was restored, and has not yet seen the child with data that it had before.
func Awaited(owner client.Object, kind, name string) *health.Problem {
	seenBy := Of(owner).Data[kube.Key(kind, name)]
	if seenBy == "" || seenBy == owner.GetUID() {
		return nil
	}
	return health.Stalled(v1alpha1.ReasonDataMissing,
		"it was restored or copied, and its %s %s has not come; "+
			"restore that too or, to start with no data, run: kubectl annotate -n %s %s.dormouse.dev/%s %s-",
		kind, name, owner.GetNamespace(), strings.ToLower(children.KindOf(owner)), owner.GetName(), v1alpha1.AnnotationRestoreState)
}

// SawData records in m that owner has a child that holds data.
func (m *State) SawData(owner client.Object, kind, name string) {
	m.setData(kube.Key(kind, name), owner.GetUID())
}

// TrackData is SawData for a child that may not exist. It returns a problem if the child must not be made, because it is awaited.
func (m *State) TrackData(owner client.Object, kind, name string, exists bool) *health.Problem {
	if exists {
		m.SawData(owner, kind, name)
		return nil
	}
	problem := Awaited(owner, kind, name)
	if key := kube.Key(kind, name); problem != nil {
		m.setData(key, Of(owner).Data[key])
	}
	return problem
}

// AwaitedBeyond returns the problem of a child that owner awaits and that m has not seen, or nil.
func (m *State) AwaitedBeyond(owner client.Object) *health.Problem {
	for _, key := range slices.Sorted(maps.Keys(Of(owner).Data)) {
		kind, name, _ := strings.Cut(key, "/")
		if problem := Awaited(owner, kind, name); problem != nil && m.Data[key] == "" {
			return problem
		}
	}
	return nil
}

func (m *State) setData(key string, seenBy types.UID) {
	if m.Data == nil {
		m.Data = map[string]types.UID{}
	}
	m.Data[key] = seenBy
}
