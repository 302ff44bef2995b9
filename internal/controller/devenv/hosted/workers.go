package hosted

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const gpuTaint = "nvidia.com/gpu=present:NoSchedule"

// workerTemplate has the settings that a pool's workers are created from.
type workerTemplate struct {
	Minor, Image          string
	MachineType, Selector v1alpha1.Word
}

// workerTemplateOf uses the version that all API servers have reached, because a kubelet must not be newer. Before they
// first serve, it uses the version that they start with.
func (c *cluster) workerTemplateOf(pool v1alpha1.Pool) (workerTemplate, *health.Problem) {
	defaults := v1alpha1.DevenvPools{WorkerMachineType: c.WorkerMachineType, GPUMachineType: c.GPUMachineType}
	spec := devenv.PoolOf(c.Spec.DevenvPools, defaults, pool)
	release, problem := c.choose(&c.Spec, &c.Status)
	if served := c.Status.ServedVersion; served != "" {
		release, problem = c.find(minorOf(served), served)
	}
	switch {
	case spec.Replicas == 0:
		problem = nil
	case !c.Machines:
		problem = health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"workers are virtual machines, which are switched off; an administrator can run: dormouse install --set families.machines=true")
	case problem == nil && release.WorkerImage == "":
		problem = health.Stalled(v1alpha1.ReasonUnknownVersion,
			"there is no worker image for %s; an administrator can make one with dormouse image worker, "+
				"and name it in the chart's devenvs.hosted.versions",
			release.Version)
	}
	return workerTemplate{minorOf(release.Version), release.WorkerImage, spec.MachineType, spec.Selector}, problem
}

// poolTemplates returns the template of each worker pool. It omits a pool whose workers cannot be created, so that the
// reconciler leaves that pool unchanged.
func (c *cluster) poolTemplates() map[v1alpha1.Pool]devenv.PoolTemplate {
	poolTemplates := map[v1alpha1.Pool]devenv.PoolTemplate{}
	for _, pool := range []v1alpha1.Pool{v1alpha1.PoolWorker, v1alpha1.PoolGPU} {
		template, problem := c.workerTemplateOf(pool)
		if problem != nil {
			c.Report.Add(problem)
			continue
		}
		// The revision covers only the user's own settings, not the administrator's defaults, because a new revision
		// wakes the cluster and replaces its workers, which loses the data on them.
		chosen := workerTemplate{
			Minor:       template.Minor,
			Selector:    template.Selector,
			MachineType: devenv.PoolOf(c.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).MachineType,
		}
		revision, err := children.Digest(&chosen)
		if err != nil {
			c.Report.Add(err)
			continue
		}
		poolTemplates[pool] = devenv.PoolTemplate{Selector: template.Selector, Revision: revision}
	}
	return poolTemplates
}

// adoptWorkers adds existing workers that are missing from status, as they are after a restore from backup.
func (c *cluster) adoptWorkers() {
	known := map[string]bool{}
	c.EachNode(func(_ v1alpha1.Pool, node *v1alpha1.DevenvNode) { known[node.Name] = true })
	for _, node := range c.Status.PendingDeletion {
		known[node.Name] = true
	}
	for _, worker := range c.workers {
		pool := v1alpha1.Pool(worker.Labels[v1alpha1.LabelPool])
		if !known[worker.Name] && worker.DeletionTimestamp == nil && (pool == v1alpha1.PoolWorker || pool == v1alpha1.PoolGPU) {
			nodes := c.Status.Nodes(pool)
			*nodes = append(*nodes, v1alpha1.DevenvNode{
				Name:      worker.Name,
				CreatedAt: worker.CreationTimestamp,
				Revision:  worker.Labels[revisionLabel],
				Joined:    true,
			})
		}
	}
}

func (c *cluster) worker(name string) *v1alpha1.Instance {
	if at := slices.IndexFunc(c.workers, func(worker v1alpha1.Instance) bool { return worker.Name == name }); at >= 0 {
		return &c.workers[at]
	}
	return nil
}

func isDown(worker *v1alpha1.Instance) bool {
	return worker.Status.ObservedGeneration == worker.Generation && worker.Status.State == v1alpha1.StateStopped
}

func (c *cluster) workersAreDown() bool {
	return !slices.ContainsFunc(c.workers, func(worker v1alpha1.Instance) bool { return !isDown(&worker) })
}

// problemOf returns the problem that a worker's Instance reports, or nil if it is ready or merely still starting.
func problemOf(worker *v1alpha1.Instance) *health.Problem {
	ready := meta.FindStatusCondition(worker.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Status == metav1.ConditionTrue ||
		slices.Contains([]string{
			v1alpha1.ReasonBooting,
			v1alpha1.ReasonAddressPending,
			v1alpha1.ReasonSubnetNotReady,
			v1alpha1.ReasonPortNotListening,
		}, ready.Reason) {
		return nil
	}
	return &health.Problem{
		Reason:  ready.Reason,
		Message: "the worker " + worker.Name + ": " + ready.Message,
		Stalled: meta.IsStatusConditionTrue(worker.Status.Conditions, v1alpha1.ConditionStalled),
	}
}

// setSuspended hibernates or resumes a worker. It uses spec.suspend, so that no connection wakes the worker: only the
// Devenv knows when it is needed.
func (c *cluster) setSuspended(ctx context.Context, worker *v1alpha1.Instance, suspended bool) error {
	return c.Children.Patch(ctx, worker, func() { worker.Spec.Suspend = suspended })
}

// applyNetwork applies the workers' Network and Subnet, giving both the same name.
func (c *cluster) applyNetwork(ctx context.Context, name string) error {
	named := metav1.ObjectMeta{Name: name, Labels: c.labels("network")}
	if err := c.Children.Apply(ctx, &v1alpha1.Network{ObjectMeta: named, Spec: c.Network}, children.Policy{}); err != nil {
		return err
	}
	subnet := v1alpha1.SubnetSpec{NetworkRef: v1alpha1.NameRef{Name: v1alpha1.ObjectName(name)}, CIDRs: []string{link.NodeRange}}
	return c.Children.Apply(ctx, &v1alpha1.Subnet{ObjectMeta: named, Spec: subnet}, children.Policy{})
}

// applyWorkers creates and resumes the workers, and reports whether all that have ever joined are running.
func (c *cluster) applyWorkers(ctx context.Context, keys keyring) (awake bool) {
	if !c.Machines || len(c.Status.Workers)+len(c.Status.GPUs)+len(c.Status.PendingDeletion) == 0 {
		return true
	}
	network := c.Name + "-nodes"
	if err := c.applyNetwork(ctx, network); err != nil {
		c.Report.Add(err)
		return true
	}
	awake = true
	c.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if pool == v1alpha1.PoolControl {
			return
		}
		worker, err := c.applyWorker(ctx, keys, pool, node, network)
		if err == nil {
			err = c.setSuspended(ctx, worker, false)
		}
		if err != nil {
			c.Report.Add(err)
			awake = awake && !node.Joined
			return
		}
		// The Instance was recreated, so it has to join again.
		if node.UID != "" && node.UID != string(worker.UID) {
			node.Joined = false
			node.CreatedAt = worker.CreationTimestamp
		}
		node.UID = string(worker.UID)
		c.Report.Add(problemOf(worker))
		if node.Joined && (worker.Status.State != v1alpha1.StateRunning || worker.Status.ObservedGeneration != worker.Generation) {
			awake = false
			c.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "the worker %s is waking", worker.Name))
		}
	})
	return awake
}

func (c *cluster) applyWorker(
	ctx context.Context,
	keys keyring,
	pool v1alpha1.Pool,
	node *v1alpha1.DevenvNode,
	subnet string,
) (*v1alpha1.Instance, error) {
	if have := c.worker(node.Name); have != nil {
		return have, c.Children.Apply(ctx, have, children.Policy{WriteOnce: true})
	}
	template, problem := c.workerTemplateOf(pool)
	if problem != nil {
		return nil, problem
	}
	config := link.WorkerConfig{
		FormatVersion: link.FormatVersion, Name: node.Name, Labels: labels.Set{v1alpha1.LabelPool: string(pool)}.String(),
		ClusterAuthority: keys.pair(clusterCA).Cert, LinkAuthority: keys.pair(linkCA).Cert,
	}
	if pool == v1alpha1.PoolGPU {
		config.Taints = gpuTaint
	}
	var err error
	config.Identity, err = pki.Issue(keys.pair(linkCA), pki.Subject{Name: node.Name, Hosts: []string{node.Name}, Life: pki.AuthorityLife})
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	named := metav1.ObjectMeta{
		Name:   node.Name,
		Labels: labels.Merge(c.labels("worker"), labels.Set{v1alpha1.LabelPool: string(pool), revisionLabel: node.Revision}),
	}
	script := fmt.Appendf(nil, "#!/bin/sh\numask 077\ncat > %s <<'END'\n%s\nEND\n", link.WorkerConfigPath, text)
	userData := &corev1.Secret{ObjectMeta: named, Data: map[string][]byte{"user-data": script}}
	if err := c.Children.Apply(ctx, userData, children.Policy{WriteOnce: true}); err != nil {
		return nil, err
	}
	worker := &v1alpha1.Instance{ObjectMeta: named, Spec: v1alpha1.InstanceSpec{
		InstanceTypeRef:   v1alpha1.NameRef{Name: v1alpha1.ObjectName(template.MachineType)},
		Image:             template.Image,
		RootDiskSize:      c.WorkerDiskSize,
		Ports:             []int32{link.Port},
		FirstBoot:         v1alpha1.FirstBoot{UserDataRef: &v1alpha1.SecretKeyRef{Name: v1alpha1.ObjectName(node.Name)}},
		NetworkInterfaces: []v1alpha1.NetworkInterface{{Name: "nodes", SubnetRef: v1alpha1.SubnetRef{Name: v1alpha1.ObjectName(subnet)}}},
	}}
	if template.Selector != "" {
		worker.Spec.FleetSelector = map[string]string{v1alpha1.LabelNodeType: string(template.Selector)}
	}
	return worker, c.Children.Apply(ctx, worker, children.Policy{WriteOnce: true})
}

// Release implements devenv.Provider.
func (h *Provider) Release(ctx context.Context, p *devenv.Pass, node v1alpha1.DevenvNode) error {
	worker, err := children.Find[v1alpha1.Instance](ctx, p.Children, node.Name)
	if worker != nil {
		if err := p.Children.Delete(ctx, worker, metav1.DeletePropagationBackground); err != nil {
			return err
		}
		return health.Waiting(v1alpha1.ReasonDeleting, "waiting for instance/%s to go", node.Name)
	}
	secret, secretErr := children.Find[corev1.Secret](ctx, p.Children, node.Name)
	if err := cmp.Or(err, secretErr); err != nil || secret == nil {
		return err
	}
	return p.Children.Delete(ctx, secret, metav1.DeletePropagationBackground)
}
