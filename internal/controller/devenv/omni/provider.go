// Package omni makes clusters of cloud machines: Crossplane makes each from a claim, and Omni makes a Talos cluster of them.
//
// None of this is in the Devenv's namespace, so no owner reference can say whose it is. Labels do, by names
// that a backup keeps: on the claims, on the reservations of borrowed machines, and on the cluster's record.
package omni

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	namespaceLabel, clusterLabel = "dormouse.dev/devenv-namespace", "dormouse.dev/cluster"
	nodeLabel, revisionLabel     = "dormouse.dev/node", "dormouse.dev/revision"
	// These leave a pass the time to look inside the cluster, and to say what it waits for.
	writeTimeout, passTimeout = 20 * time.Second, 30 * time.Second
)

// Provider implements devenv.Provider.
type Provider struct {
	Settings
	// Client has no cache: what it has just made must be seen, or it would be made again.
	Client client.Client
	// Home is Dormouse's namespace.
	Home string

	viewer viewer
}

// cluster is one Devenv, and what it has.
type cluster struct {
	*Provider
	*devenv.Pass
	// spec has the defaults filled in.
	spec v1alpha1.OmniSpec
	// claims and reservations are by the name of their node.
	claims       map[string]*unstructured.Unstructured
	reservations map[string]*corev1.Secret
	// record is that of the cluster's name, whoever holds it, or nil.
	record *corev1.Secret

	login omnictl
	omni  view
}

// read reads what the Devenv has in this cluster, and look adds what Omni has.
func (o *Provider) read(ctx context.Context, p *devenv.Pass) (*cluster, error) {
	c := &cluster{Provider: o, Pass: p, spec: o.Defaults.fill(p.Spec.OmniSpec)}
	for _, step := range []func(context.Context) error{c.readRecord, c.readClaims, c.readReservations} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *cluster) look(ctx context.Context) (err error) {
	c.login, err = c.signIn(ctx)
	if err == nil {
		c.omni, err = c.viewer.look(ctx, c.login)
	}
	return err
}

func (o *Provider) survey(ctx context.Context, p *devenv.Pass) (*cluster, error) {
	c, err := o.read(ctx, p)
	if err != nil {
		return nil, err
	}
	return c, c.look(ctx)
}

// change runs a command that changes something in Omni, which it may have done even if it fails.
func (c *cluster) change(ctx context.Context, what call) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	defer c.viewer.outdate()
	_, err := c.login.run(ctx, what)
	return err
}

func (c *cluster) marks() labels.Set {
	return labels.Set{namespaceLabel: c.Namespace, v1alpha1.LabelDevenv: c.Name, clusterLabel: c.ClusterName()}
}

func (c *cluster) marksOf(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) labels.Set {
	return labels.Merge(c.marks(), labels.Set{v1alpha1.LabelPool: string(pool), nodeLabel: node.Name, revisionLabel: node.Revision})
}

// owner is what the cluster is annotated with in Omni.
func (c *cluster) owner() string { return "Devenv/" + c.Namespace + "/" + c.Name }

// exists reports whether Omni has this Devenv's cluster, and not just one of that name.
func (c *cluster) exists() bool {
	found := c.omni.clusters[c.ClusterName()]
	return found != nil && found.Metadata.Annotations[v1alpha1.AnnotationOwner] == c.owner()
}

// check returns why nothing may be made.
func (c *cluster) check() error {
	switch {
	case c.record != nil && !c.holdsRecord():
		return health.Stalled(v1alpha1.ReasonNameTaken,
			"another Devenv has the cluster %s in Omni; create this one again with another spec.name",
			c.ClusterName())
	case c.omni.clusters[c.ClusterName()] != nil && !c.exists():
		return health.Stalled(v1alpha1.ReasonNameTaken,
			"Omni has a cluster %s that is not this Devenv's; delete that, or create this one again with another spec.name",
			c.ClusterName())
	case c.spec.TalosVersion == "":
		return health.Stalled(v1alpha1.ReasonUnknownVersion, "there is no default version of Talos; set talosVersion")
	}
	return nil
}

// confirm is check with a new view, for just before a name is taken.
func (c *cluster) confirm(ctx context.Context) error {
	c.viewer.outdate()
	if err := c.look(ctx); err != nil {
		return err
	}
	return c.check()
}

// Observe implements devenv.Provider.
func (o *Provider) Observe(ctx context.Context, p *devenv.Pass) (seen devenv.Observation, err error) {
	c, err := o.survey(ctx, p)
	if err != nil {
		return seen, err
	}
	if err := c.check(); err != nil {
		return seen, err
	}
	c.adopt()
	if c.exists() && len(c.Status.ControlPlane) == 0 {
		return seen, health.Stalled(v1alpha1.ReasonDataMissing,
			"Omni has its cluster, but the claims and reservations of its machines are gone; "+
				"an administrator can restore them, or you can delete this Devenv")
	}
	seen.Pools = map[v1alpha1.Pool]devenv.Shape{}
	for _, pool := range devenv.Pools {
		spec := c.pool(pool)
		shape := devenv.Shape{Selector: spec.Selector}
		// The control plane has no revision, so that a new default never replaces it.
		if pool != v1alpha1.PoolControl {
			shape.Revision, err = children.Digest(&struct{ Selector, MachineType v1alpha1.Word }{spec.Selector, spec.MachineType})
			if err != nil {
				return seen, err
			}
		}
		seen.Pools[pool] = shape
	}
	return seen, nil
}

func (c *cluster) pool(pool v1alpha1.Pool) devenv.PoolSpec {
	return devenv.PoolOf(c.Spec.DevenvPools, c.Defaults.DevenvPools, pool)
}

// Ensure implements devenv.Provider.
func (o *Provider) Ensure(ctx context.Context, p *devenv.Pass, _ power.Verdict) (clusterStatus devenv.ClusterStatus) {
	ctx, cancel := context.WithDeadline(ctx, p.Now.Add(passTimeout))
	defer cancel()
	c, err := o.survey(ctx, p)
	if err == nil {
		err = c.check()
	}
	if err == nil {
		err = c.holdRecord(ctx)
	}
	if err != nil {
		p.Report.Add(err)
		p.RequeueAfter(viewLife)
		return clusterStatus
	}
	c.EachNode(c.match)
	wanted, err := c.render(ctx)
	p.Report.Add(err)
	if err == nil {
		// Machines cost money, so none is made for a template that cannot work.
		c.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) { p.Report.Add(c.provide(ctx, pool, node)) })
		p.Report.Add(c.sync(ctx, wanted))
	}
	if status := c.omni.statuses[c.ClusterName()]; c.exists() && status != nil && status.Spec.KubernetesAPIReady {
		p.Report.Add(c.renewKubeconfig(ctx))
		p.Report.Add(c.admit(&clusterStatus))
		c.reportHealth(status.Spec)
	}
	if clusterStatus.Access == nil {
		c.reportLateControlPlane()
		if worst := p.Report.Worst(); worst == nil || !worst.Stalled {
			p.RequeueAfter(viewLife)
		}
	}
	return clusterStatus
}
