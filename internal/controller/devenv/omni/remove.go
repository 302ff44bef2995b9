package omni

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Release implements devenv.Provider. Ensure has already left the node out of the template.
func (o *Provider) Release(ctx context.Context, p *devenv.Pass, node v1alpha1.DevenvNode) error {
	c, err := o.readAll(ctx, p)
	if err != nil {
		return err
	}
	c.matchMachine(&node)
	machine := c.omni.machines[node.UID]
	if machine != nil && (c.inCluster(node.UID) || c.ownsRecord() && slices.Contains(strings.Fields(c.recorded(listedKey)), node.UID)) {
		// Omni waits forever to wipe a machine that it cannot reach. So if the machine is disconnected and not
		// borrowed, destroy it without waiting for the wipe.
		if machine.Spec.Connected {
			return health.Waiting(v1alpha1.ReasonDeleting, "waiting for Omni to take the node %s out of the cluster", node.Name)
		}
		if node.Borrowed {
			return cannotWipe(&node)
		}
	}
	return c.releaseMachine(ctx, &node)
}

func cannotWipe(borrowed *v1alpha1.DevenvNode) error {
	return health.Stalled(v1alpha1.ReasonDeleting,
		"Omni cannot reach the borrowed machine %s to wipe it; start it, or have an administrator run: omnictl delete link %s",
		borrowed.Hostname, borrowed.UID)
}

// releaseMachine returns a borrowed machine, or destroys one that was created for the node. It deletes the machine from
// Omni last, because a machine that was still running would register again.
func (c *cluster) releaseMachine(ctx context.Context, node *v1alpha1.DevenvNode) error {
	if reservation := c.reservations[node.Name]; reservation != nil {
		return c.delete(ctx, reservation)
	}
	if claim := c.claims[node.Name]; claim != nil {
		if err := c.deleteClaim(ctx, claim); err != nil {
			return err
		}
		return health.Waiting(v1alpha1.ReasonDeleting,
			"waiting for Crossplane to destroy the machine %s%s; an administrator can see: kubectl describe %s",
			node.Name, problemOf(claim), c.describeClaim(node.Name))
	}
	if machine := c.omni.machines[node.UID]; machine != nil && !node.Borrowed && (machine.Spec.Cluster == "" || c.inCluster(node.UID)) {
		return c.change(ctx, call{
			doing: "having Omni forget the machine " + node.Name,
			args:  []string{"delete", "Links.omni.sidero.dev", node.UID},
		})
	}
	return nil
}

func (c *cluster) delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	options = append(options, client.Preconditions{UID: new(object.GetUID())})
	if err := c.Client.Delete(ctx, object, options...); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s/%s: %w", object.GetNamespace(), object.GetName(), err)
	}
	return nil
}

// Remove implements devenv.Provider. It deletes the cluster in Omni, then the machines, and finally the record, which
// frees the name.
func (o *Provider) Remove(ctx context.Context, p *devenv.Pass) error {
	ctx, cancel := context.WithDeadline(ctx, p.Now.Add(passTimeout))
	defer cancel()
	c, err := o.read(ctx, p)
	if err != nil {
		return err
	}
	if err := c.readOmni(ctx); err != nil {
		// If nothing was ever created for this Devenv, it can be deleted while Omni is unreachable.
		if !c.ownsRecord() && len(c.claims)+len(c.reservations) == 0 && c.Status.K8sVersion == "" {
			return nil
		}
		if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
			c.adopt()
			return c.stopPaying(ctx, err)
		}
		return err
	}
	c.adopt()
	for _, node := range c.nodes() {
		c.matchMachine(node)
	}
	for _, node := range c.nodes() {
		// Deleting the cluster would make Omni forget this machine, which is not ours, with our data still on it.
		if node.Borrowed && c.inCluster(node.UID) && !c.omni.machines[node.UID].Spec.Connected {
			return c.stopPaying(ctx, cannotWipe(node))
		}
	}
	if c.exists() {
		err := c.change(ctx, call{
			doing: "deleting the cluster in Omni",
			args:  []string{"cluster", "delete", c.ClusterName(), "--destroy-disconnected-machines"},
		})
		if err != nil {
			return err
		}
		// End this reconcile, so that the machines' IDs are stored in status before their claims are deleted.
		p.RequeueAfter(viewTTL / 4)
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for Omni to let go of its machines")
	}
	var first error
	for _, node := range c.nodes() {
		err := c.releaseMachine(ctx, node)
		if first == nil {
			first = err
		}
	}
	if first != nil {
		p.RequeueAfter(viewTTL)
		return first
	}
	if c.ownsRecord() {
		return c.delete(ctx, c.record)
	}
	return nil
}

// stopPaying destroys the machines that were created for a cluster whose deletion must wait for a person, since they
// cost money meanwhile. It returns obstacle, which says what that person must do.
func (c *cluster) stopPaying(ctx context.Context, obstacle error) error {
	for _, claim := range c.claims {
		if err := c.deleteClaim(ctx, claim); err != nil {
			return err
		}
	}
	return obstacle
}
