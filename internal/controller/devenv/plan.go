package devenv

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// plan moves one pool a step towards so many nodes of revision. It only edits status: a node is made, or drained, once that is stored.
//
// Nodes that are out of date are replaced one at a time, and each only once its successor is ready.
func plan(status *v1alpha1.DevenvStatus, pool v1alpha1.Pool, replicas int, revision string, now metav1.Time, newName func() string) {
	nodes := status.Nodes(pool)
	current := func(node v1alpha1.DevenvNode) bool { return node.Revision == revision || node.Borrowed }
	// An old one that never worked is no reason to wait.
	retire(status, pool, now, func(node v1alpha1.DevenvNode) bool { return !current(node) && !node.Joined })

	leaving := slices.ContainsFunc(status.PendingDeletion, func(node v1alpha1.LeavingNode) bool { return node.Pool == pool })
	outdated := slices.ContainsFunc(*nodes, func(node v1alpha1.DevenvNode) bool { return !current(node) })
	settled := !slices.ContainsFunc(*nodes, func(node v1alpha1.DevenvNode) bool { return current(node) && !node.Ready })
	size := replicas
	if outdated && replicas > 0 && (len(*nodes) > replicas && !settled || len(*nodes) == replicas && settled && !leaving) {
		size++
	}

	for len(*nodes) < size {
		at := slices.IndexFunc(status.PendingDeletion, func(node v1alpha1.LeavingNode) bool {
			return node.Pool == pool && !node.Drained && current(node.DevenvNode)
		})
		if at >= 0 {
			*nodes = append(*nodes, status.PendingDeletion[at].DevenvNode)
			status.PendingDeletion = slices.Delete(status.PendingDeletion, at, at+1)
		} else {
			*nodes = append(*nodes, v1alpha1.DevenvNode{Name: newName(), CreatedAt: now, Revision: revision})
		}
	}
	for len(*nodes) > size {
		// First go those that do no work, then those that are out of date, then those that cost money, and among equals the oldest.
		first := slices.MinFunc(*nodes, func(a, b v1alpha1.DevenvNode) int {
			return cmp.Or(
				falseFirst(a.Ready, b.Ready),
				falseFirst(current(a), current(b)),
				falseFirst(a.Borrowed, b.Borrowed),
				a.CreatedAt.Compare(b.CreatedAt.Time),
			)
		})
		retire(status, pool, now, func(node v1alpha1.DevenvNode) bool { return node.Name == first.Name })
	}
}

func retire(status *v1alpha1.DevenvStatus, pool v1alpha1.Pool, now metav1.Time, chosen func(v1alpha1.DevenvNode) bool) {
	*status.Nodes(pool) = slices.DeleteFunc(*status.Nodes(pool), func(node v1alpha1.DevenvNode) bool {
		if chosen(node) {
			status.PendingDeletion = append(status.PendingDeletion, v1alpha1.LeavingNode{DevenvNode: node, Pool: pool, Since: now})
		}
		return chosen(node)
	})
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
