package devenv

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// plan moves one pool a step towards having replicas nodes at revision. It only edits status. Nodes are created and
// drained after that status has been stored.
//
// Outdated nodes are replaced one at a time, and each is removed only once its replacement is ready.
func plan(status *v1alpha1.DevenvStatus, pool v1alpha1.Pool, replicas int, revision string, now metav1.Time, newName func() string) {
	nodes := status.Nodes(pool)
	current := func(node v1alpha1.DevenvNode) bool { return node.Revision == revision || node.Borrowed }
	// An outdated node that never joined runs nothing, so remove it without waiting for a replacement.
	retire(status, pool, now, func(node v1alpha1.DevenvNode) bool { return !current(node) && !node.Joined })

	leaving := slices.ContainsFunc(status.PendingDeletion, func(node v1alpha1.LeavingNode) bool { return node.Pool == pool })
	outdated := slices.ContainsFunc(*nodes, func(node v1alpha1.DevenvNode) bool { return !current(node) })
	settled := !slices.ContainsFunc(*nodes, func(node v1alpha1.DevenvNode) bool { return current(node) && !node.Ready })
	size := replicas
	// Keep one extra node while a replacement starts, and add one when the previous replacement has finished.
	if outdated && replicas > 0 && (len(*nodes) > replicas && !settled || len(*nodes) == replicas && settled && !leaving) {
		size++
	}

	for len(*nodes) < size {
		// Take back an up-to-date node that is still draining, before creating a new one.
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
		// Remove unready nodes first, then outdated ones, then those that cost money because they are not borrowed.
		// Among equals, remove the oldest.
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

// retire moves the chosen nodes from their pool to status.pendingDeletion.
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
