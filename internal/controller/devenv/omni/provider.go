// Package omni provides Devenvs on cloud machines. Crossplane creates each machine from a claim, and Omni joins the
// machines into a Talos cluster. In this package, "claim" always means a Crossplane claim or, with
// Crossplane 2, the namespaced composite resource that takes its place.
//
// The claims, the reservations of borrowed machines and the cluster's record are outside the Devenv's namespace, so
// they cannot have owner references. Labels identify their owner instead, by name rather than by UID, so that ownership
// survives a backup and restore.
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
	namespaceLabel = "dormouse.dev/devenv-namespace"
	clusterLabel   = "dormouse.dev/cluster"
	nodeLabel      = "dormouse.dev/node"
	revisionLabel  = "dormouse.dev/revision"

	// These timeouts leave a reconcile enough time to work inside the cluster and to write status.
	writeTimeout = 20 * time.Second
	passTimeout  = 30 * time.Second
)

// Provider implements devenv.Provider.
type Provider struct {
	Settings
	// Client must be uncached. A stale cache could miss an object that was just created, which would then be created
	// again.
	Client client.Client
	// Home is Dormouse's namespace.
	Home string

	viewCache viewCache
}

// cluster is one Devenv with its observed claims, reservations and state in Omni.
type cluster struct {
	*Provider
	*devenv.Pass
	// spec has the defaults filled in.
	spec v1alpha1.OmniSpec
	// claims and reservations are keyed by node name.
	claims       map[string]*unstructured.Unstructured
	reservations map[string]*corev1.Secret
	// record is the record with this cluster's name, or nil. It may belong to another Devenv.
	record *corev1.Secret

	login omnictl
	omni  view
}

// read reads the Devenv's record, claims and reservations from the host cluster.
func (o *Provider) read(ctx context.Context, p *devenv.Pass) (*cluster, error) {
	c := &cluster{Provider: o, Pass: p, spec: o.Defaults.fill(p.Spec.OmniSpec)}
	for _, step := range []func(context.Context) error{c.readRecord, c.readClaims, c.readReservations} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// readOmni reads Omni's machines and clusters.
func (c *cluster) readOmni(ctx context.Context) (err error) {
	c.login, err = c.signIn(ctx)
	if err == nil {
		c.omni, err = c.viewCache.get(ctx, c.login)
	}
	return err
}

func (o *Provider) readAll(ctx context.Context, p *devenv.Pass) (*cluster, error) {
	c, err := o.read(ctx, p)
	if err != nil {
		return nil, err
	}
	return c, c.readOmni(ctx)
}

// change runs a command that changes something in Omni. It invalidates the cached view even on failure, because the
// command may still have had an effect.
func (c *cluster) change(ctx context.Context, what call) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	defer c.viewCache.invalidate()
	_, err := c.login.run(ctx, what)
	return err
}

func (c *cluster) ownerLabels() labels.Set {
	return labels.Set{namespaceLabel: c.Namespace, v1alpha1.LabelDevenv: c.Name, clusterLabel: c.ClusterName()}
}

func (c *cluster) nodeLabels(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) labels.Set {
	return labels.Merge(c.ownerLabels(), labels.Set{v1alpha1.LabelPool: string(pool), nodeLabel: node.Name, revisionLabel: node.Revision})
}

// owner returns the value of the owner annotation on this Devenv's cluster in Omni.
func (c *cluster) owner() string { return "Devenv/" + c.Namespace + "/" + c.Name }

// exists reports whether Omni has this Devenv's cluster, and not just one of that name.
func (c *cluster) exists() bool {
	found := c.omni.clusters[c.ClusterName()]
	return found != nil && found.Metadata.Annotations[v1alpha1.AnnotationOwner] == c.owner()
}

// check returns a problem if nothing may be created for this Devenv.
func (c *cluster) check() error {
	switch {
	case c.record != nil && !c.ownsRecord():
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

// recheck repeats check with a fresh view of Omni. It is called just before the cluster's name is taken.
func (c *cluster) recheck(ctx context.Context) error {
	c.viewCache.invalidate()
	if err := c.readOmni(ctx); err != nil {
		return err
	}
	return c.check()
}

// Observe implements devenv.Provider.
func (o *Provider) Observe(ctx context.Context, p *devenv.Pass) (observed devenv.Observation, err error) {
	c, err := o.readAll(ctx, p)
	if err != nil {
		return observed, err
	}
	if err := c.check(); err != nil {
		return observed, err
	}
	c.adopt()
	if c.exists() && len(c.Status.ControlPlane) == 0 {
		return observed, health.Stalled(v1alpha1.ReasonDataMissing,
			"Omni has its cluster, but the claims and reservations of its machines are gone; "+
				"an administrator can restore them, or you can delete this Devenv")
	}
	observed.Pools = map[v1alpha1.Pool]devenv.PoolTemplate{}
	for _, pool := range devenv.Pools {
		spec := c.pool(pool)
		poolTemplate := devenv.PoolTemplate{Selector: spec.Selector}
		// The control plane has no revision, so that a new default never replaces it.
		if pool != v1alpha1.PoolControl {
			poolTemplate.Revision, err = children.Digest(&struct{ Selector, MachineType v1alpha1.Word }{spec.Selector, spec.MachineType})
			if err != nil {
				return observed, err
			}
		}
		observed.Pools[pool] = poolTemplate
	}
	return observed, nil
}

func (c *cluster) pool(pool v1alpha1.Pool) devenv.PoolSpec {
	return devenv.PoolOf(c.Spec.DevenvPools, c.Defaults.DevenvPools, pool)
}

// Ensure implements devenv.Provider.
func (o *Provider) Ensure(ctx context.Context, p *devenv.Pass, _ power.Verdict) (clusterStatus devenv.ClusterStatus) {
	ctx, cancel := context.WithDeadline(ctx, p.Now.Add(passTimeout))
	defer cancel()
	c, err := o.readAll(ctx, p)
	if err == nil {
		err = c.check()
	}
	if err == nil {
		err = c.ensureRecord(ctx)
	}
	if err != nil {
		p.Report.Add(err)
		p.RequeueAfter(viewTTL)
		return clusterStatus
	}
	c.EachNode(func(_ v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		c.matchMachine(node)
		p.Report.Add(c.returnMisfit(ctx, node))
	})
	wanted, err := c.render(ctx)
	p.Report.Add(err)
	if err == nil {
		// Machines cost money, so create them only if the template renders.
		c.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) { p.Report.Add(c.ensureMachine(ctx, pool, node)) })
		p.Report.Add(c.sync(ctx, wanted))
	}
	if status := c.omni.statuses[c.ClusterName()]; c.exists() && status != nil && status.Spec.KubernetesAPIReady {
		p.Report.Add(c.renewKubeconfig(ctx))
		p.Report.Add(c.loadAccess(&clusterStatus))
		c.reportHealth(status.Spec)
	}
	if clusterStatus.Access == nil {
		c.reportLateControlPlane()
		if worst := p.Report.Worst(); worst == nil || !worst.Stalled {
			p.RequeueAfter(viewTTL)
		}
	}
	return clusterStatus
}
