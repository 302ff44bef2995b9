package omni

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// host is the name that Talos gives the machine's Node.
func (m machineSpec) host() string {
	host, _, _ := strings.Cut(strings.ToLower(m.Network.Hostname), ".")
	return host
}

// matchMachine records the ID and host name of node's machine. A node keeps its machine for as long as Omni knows it.
func (c *cluster) matchMachine(node *v1alpha1.DevenvNode) {
	if reservation := c.reservations[node.Name]; reservation != nil {
		node.UID = string(reservation.Data[machineKey])
		node.Borrowed = true
	} else if !node.Borrowed && c.omni.machines[node.UID] == nil {
		if id := c.machineFor(node.Name); id != "" {
			node.UID = id
		}
	}
	if machine := c.omni.machines[node.UID]; machine != nil && machine.Spec.host() != "" {
		node.Hostname = machine.Spec.host()
	}
}

// generatedSuffixes matches what Crossplane adds to a name: one suffix for the composite resource of a claim, and one
// for each resource that it composes.
var generatedSuffixes = regexp.MustCompile(`^(-[a-z0-9]+){0,2}$`)

// isNamedAfter reports whether host is the name of the machine of the named node. Node names end in random digits, so
// no other machine starts with one by chance. A cluster can be named after another's node, though, so the nodes of such
// a cluster do not count.
func isNamedAfter(host, node string) bool {
	rest, found := strings.CutPrefix(host, node)
	return found && generatedSuffixes.MatchString(rest) && !nodeHostName.MatchString(rest)
}

// machineFor returns the ID of the machine that is named after a node. If several are, it prefers one that is in this
// cluster, and then one that is connected.
func (c *cluster) machineFor(name string) (found string) {
	for _, id := range slices.Sorted(maps.Keys(c.omni.machines)) {
		switch machine := c.omni.machines[id].Spec; {
		case !isNamedAfter(machine.host(), name):
		case c.inCluster(id):
			return id
		case machine.Cluster == "" && (found == "" || machine.Connected):
			found = id
		}
	}
	return found
}

func (c *cluster) inCluster(id string) bool {
	machine := c.omni.machines[id]
	return machine != nil && machine.Spec.Cluster == c.ClusterName() && c.exists()
}

// nodes returns every node in status, including the drained ones.
func (c *cluster) nodes() (nodes []*v1alpha1.DevenvNode) {
	for _, pool := range devenv.Pools {
		for i := range *c.Status.Nodes(pool) {
			nodes = append(nodes, &(*c.Status.Nodes(pool))[i])
		}
	}
	for i := range c.Status.PendingDeletion {
		nodes = append(nodes, &c.Status.PendingDeletion[i].DevenvNode)
	}
	return nodes
}

// adopt adds a node to status for each claim or reservation that has none, as happens after a restore from backup.
func (c *cluster) adopt() {
	unlisted := map[string]client.Object{}
	for name, claim := range c.claims {
		unlisted[name] = claim
	}
	for name, reservation := range c.reservations {
		unlisted[name] = reservation
	}
	for _, node := range c.nodes() {
		delete(unlisted, node.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(unlisted)) {
		object := unlisted[name]
		pool := v1alpha1.Pool(object.GetLabels()[v1alpha1.LabelPool])
		node := v1alpha1.DevenvNode{Name: name, CreatedAt: object.GetCreationTimestamp(), Revision: object.GetLabels()[revisionLabel]}
		c.matchMachine(&node)
		node.Joined = c.inCluster(node.UID)
		switch nodes := c.Status.Nodes(pool); {
		case nodes == nil:
		case object.GetDeletionTimestamp() != nil && pool != v1alpha1.PoolControl:
			c.Status.PendingDeletion = append(c.Status.PendingDeletion, v1alpha1.LeavingNode{
				DevenvNode: node,
				Pool:       pool,
				Since:      *object.GetDeletionTimestamp(),
				Drained:    true,
			})
		default:
			*nodes = append(*nodes, node)
		}
	}
}

// ensureMachine borrows or creates a machine for node, and returns a problem until that machine has registered with
// Omni.
func (c *cluster) ensureMachine(ctx context.Context, pool v1alpha1.Pool, node *v1alpha1.DevenvNode) error {
	if slices.ContainsFunc(c.Status.PendingDeletion, func(leaving v1alpha1.LeavingNode) bool { return leaving.Name == node.Name }) {
		return nil
	}
	remedy := "scale down and up for another"
	if pool == v1alpha1.PoolControl {
		remedy = "create the Devenv again"
	}
	switch {
	case c.claims[node.Name] != nil || c.reservations[node.Name] != nil:
	case node.Borrowed:
		reserved, err := c.reserve(ctx, pool, node, node.UID)
		if err != nil {
			return err
		}
		if !reserved {
			return health.Stalled(v1alpha1.ReasonNameTaken, "another Devenv has reserved the machine of the node %s; %s",
				node.Name, remedy)
		}
	case node.UID != "":
		// The node's machine may still be running, and a new claim would create a second one.
		return health.Stalled(v1alpha1.ReasonNotFound, "the claim of the node %s is gone; have an administrator restore it, or %s",
			node.Name, remedy)
	default:
		reserved, err := c.reserve(ctx, pool, node, c.lendable(pool)...)
		if reserved {
			// This reconcile rendered the template before the machine was reserved, so render it again soon.
			c.RequeueAfter(viewTTL / 4)
		} else if err == nil {
			err = c.createClaim(ctx, pool, node)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case c.omni.machines[node.UID] != nil:
		return nil
	case node.UID != "":
		return health.Stalled(v1alpha1.ReasonNotFound,
			"Omni no longer knows the machine %s of the node %s; have it join Omni again, or %s",
			node.UID, node.Name, remedy)
	case c.JoinTimedOut(node):
		return health.Stalled(v1alpha1.ReasonNodeNotJoined,
			"no machine called %s has reached Omni within joinTimeout%s; %s, or ask an administrator to see: kubectl describe %s",
			node.Name, problemOf(c.claims[node.Name]), remedy, c.describeClaim(node.Name))
	}
	return health.Waiting(v1alpha1.ReasonBooting, "waiting for the machine %s to reach Omni%s", node.Name, problemOf(c.claims[node.Name]))
}
