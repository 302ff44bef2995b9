package omni

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

// match notes which machine a node has. It keeps that one for as long as Omni knows it.
func (c *cluster) match(_ v1alpha1.Pool, node *v1alpha1.DevenvNode) {
	if reservation := c.reservations[node.Name]; reservation != nil {
		node.UID = string(reservation.Data[machineKey])
		node.Borrowed = true
	} else if !node.Borrowed && c.omni.machines[node.UID] == nil {
		if id := c.madeFor(node.Name); id != "" {
			node.UID = id
		}
	}
	if machine := c.omni.machines[node.UID]; machine != nil && machine.Spec.host() != "" {
		node.Hostname = machine.Spec.host()
	}
}

// madeFor returns the machine that has exactly the name of a claim, or of the claim's composite. Of several, it is the one most in use.
func (c *cluster) madeFor(name string) (found string) {
	names := []string{name}
	if claim := c.claims[name]; claim != nil {
		if composite, _, _ := unstructured.NestedString(claim.Object, "spec", "resourceRef", "name"); composite != "" {
			names = append(names, composite)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.omni.machines)) {
		switch machine := c.omni.machines[id].Spec; {
		case !slices.Contains(names, machine.host()):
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

// nodes lists all in status, the drained ones too.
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

// adopt lists the nodes that status has lost, as one that was restored from a backup has.
func (c *cluster) adopt() {
	held := map[string]client.Object{}
	for name, claim := range c.claims {
		held[name] = claim
	}
	for name, reservation := range c.reservations {
		held[name] = reservation
	}
	for _, node := range c.nodes() {
		delete(held, node.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(held)) {
		object := held[name]
		pool := v1alpha1.Pool(object.GetLabels()[v1alpha1.LabelPool])
		node := v1alpha1.DevenvNode{Name: name, CreatedAt: object.GetCreationTimestamp(), Revision: object.GetLabels()[revisionLabel]}
		c.match(pool, &node)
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

// provide gives a node a machine, and returns a problem until Omni knows that.
func (c *cluster) provide(ctx context.Context, pool v1alpha1.Pool, node *v1alpha1.DevenvNode) error {
	if slices.ContainsFunc(c.Status.PendingDeletion, func(leaving v1alpha1.LeavingNode) bool { return leaving.Name == node.Name }) {
		return nil
	}
	another := "scale down and up for another"
	if pool == v1alpha1.PoolControl {
		another = "create the Devenv again"
	}
	switch {
	case c.claims[node.Name] != nil || c.reservations[node.Name] != nil:
	case node.Borrowed:
		if reserved, err := c.reserve(ctx, pool, node, node.UID); err != nil {
			return err
		} else if !reserved {
			return health.Stalled(v1alpha1.ReasonNameTaken, "another Devenv has reserved the machine of the node %s; %s",
				node.Name, another)
		}
	case node.UID != "":
		// Its machine may well be running, and a new claim would make a second.
		return health.Stalled(v1alpha1.ReasonNotFound, "the claim of the node %s is gone; have an administrator restore it, or %s",
			node.Name, another)
	default:
		reserved, err := c.reserve(ctx, pool, node, c.lendable(pool)...)
		if reserved {
			// The template that this pass has rendered does not list it yet.
			c.RequeueAfter(viewLife / 4)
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
			node.UID, node.Name, another)
	case c.Late(node):
		return health.Stalled(v1alpha1.ReasonNodeNotJoined,
			"no machine called %s has reached Omni within joinTimeout%s; %s, or ask an administrator to see: kubectl describe %s",
			node.Name, problemOf(c.claims[node.Name]), another, c.describeClaim(node.Name))
	}
	return health.Waiting(v1alpha1.ReasonBooting, "waiting for the machine %s to reach Omni%s", node.Name, problemOf(c.claims[node.Name]))
}
