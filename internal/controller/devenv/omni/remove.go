package omni

import (
	"context"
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
	c, err := o.survey(ctx, p)
	if err != nil {
		return err
	}
	c.match("", &node)
	machine := c.omni.machines[node.UID]
	if machine != nil && (c.inCluster(node.UID) || c.holdsRecord() && slices.Contains(strings.Fields(c.recorded(listedKey)), node.UID)) {
		// Omni waits for ever to wipe a machine that it cannot reach, so one of our own is destroyed as it is.
		if machine.Spec.Connected {
			return health.Waiting(v1alpha1.ReasonDeleting, "waiting for Omni to take the node %s out of the cluster", node.Name)
		} else if node.Borrowed {
			return health.Stalled(v1alpha1.ReasonDeleting,
				"Omni cannot reach the borrowed machine %s to wipe it; start it, or have an administrator run: omnictl delete link %s",
				node.Hostname, node.UID)
		}
	}
	return c.dispose(ctx, &node)
}

// dispose gives a machine back, or destroys it. Omni forgets it last, since one that still ran would join again.
func (c *cluster) dispose(ctx context.Context, node *v1alpha1.DevenvNode) error {
	if reservation := c.reservations[node.Name]; reservation != nil {
		return c.delete(ctx, reservation)
	}
	if claim := c.claims[node.Name]; claim != nil {
		if err := c.delete(ctx, claim); err != nil {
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

func (c *cluster) delete(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := c.Client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s/%s: %w", object.GetNamespace(), object.GetName(), err)
	}
	return nil
}

// Remove implements devenv.Provider. First goes the cluster, then its machines, and then its name is free.
func (o *Provider) Remove(ctx context.Context, p *devenv.Pass) error {
	ctx, cancel := context.WithDeadline(ctx, p.Now.Add(passTimeout))
	defer cancel()
	c, err := o.read(ctx, p)
	if err != nil {
		return err
	}
	if err := c.look(ctx); err != nil {
		// One that never got as far as Omni need not wait for it.
		if !c.holdsRecord() && len(c.claims)+len(c.reservations) == 0 && c.Status.K8sVersion == "" {
			return nil
		}
		return err
	}
	c.adopt()
	for _, node := range c.nodes() {
		c.match("", node)
	}
	if c.exists() {
		err := c.change(ctx, call{
			doing: "deleting the cluster in Omni",
			args:  []string{"cluster", "delete", c.ClusterName(), "--destroy-disconnected-machines"},
		})
		if err != nil {
			return err
		}
		// Status now has the machines' ids, and is stored before their claims go.
		p.RequeueAfter(viewLife / 4)
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for Omni to let go of its machines")
	}
	var first error
	for _, node := range c.nodes() {
		if err := c.dispose(ctx, node); first == nil {
			first = err
		}
	}
	if first != nil {
		p.RequeueAfter(viewLife)
		return first
	}
	if c.holdsRecord() {
		return c.delete(ctx, c.record)
	}
	return nil
}
