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

// A restore creates objects in any order. If an owner is restored before a child with data, such as its PVC, it would
// create an empty child, and the restore would then skip the real one. To prevent that, an owner records each such
// child together with its own UID. A record with a different UID shows that the owner has been restored, and must wait
// for the child.

// Awaited returns a problem if owner was restored, and has not yet seen the named child, which had its data before.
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

// HadData reports whether owner has ever seen the named child, before or after a restore.
func HadData(owner client.Object, kind, name string) bool {
	return Of(owner).Data[kube.Key(kind, name)] != ""
}

// SawData records in s that owner has a child with data.
func (s *State) SawData(owner client.Object, kind, name string) {
	s.setData(kube.Key(kind, name), owner.GetUID())
}

// TrackData is SawData for a child that may not exist. It returns a problem if the child must not be created, because
// it is yet to be restored.
func (s *State) TrackData(owner client.Object, kind, name string, exists bool) *health.Problem {
	if exists {
		s.SawData(owner, kind, name)
		return nil
	}
	problem := Awaited(owner, kind, name)
	if problem != nil {
		s.KeepData(owner, kind, name)
	}
	return problem
}

// KeepData copies into s the record that owner has of a child, if it has one.
func (s *State) KeepData(owner client.Object, kind, name string) {
	key := kube.Key(kind, name)
	if seenBy := Of(owner).Data[key]; seenBy != "" {
		s.setData(key, seenBy)
	}
}

// AwaitedBeyond returns the problem for a child that owner is waiting for and that s has no record of, or nil.
func (s *State) AwaitedBeyond(owner client.Object) *health.Problem {
	for _, key := range slices.Sorted(maps.Keys(Of(owner).Data)) {
		kind, name, _ := strings.Cut(key, "/")
		if problem := Awaited(owner, kind, name); problem != nil && s.Data[key] == "" {
			return problem
		}
	}
	return nil
}

func (s *State) setData(key string, seenBy types.UID) {
	if s.Data == nil {
		s.Data = map[string]types.UID{}
	}
	s.Data[key] = seenBy
}
