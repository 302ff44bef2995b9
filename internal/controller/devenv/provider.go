// Package devenv reconciles clusters. It chooses their nodes and does all that happens inside them; a Provider makes them exist.
package devenv

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// Provider makes clusters. Every method can be repeated, at any point, after any crash.
type Provider interface {
	// Observe reads what exists, and changes nothing but the Pass. An error ends the pass.
	Observe(ctx context.Context, pass *Pass) (Observation, error)
	// Ensure makes the control plane, and a machine for each node in status, those pending deletion included until they
	// are drained. It notes what it learns of each node there, and adds what is wrong to the report.
	Ensure(ctx context.Context, pass *Pass, verdict power.Verdict) ClusterStatus
	// Release removes a node that has been drained. Until it is gone, it returns a problem that says what it waits for.
	Release(ctx context.Context, pass *Pass, node v1alpha1.DevenvNode) error
	// Remove is the same for the whole cluster.
	Remove(ctx context.Context, pass *Pass) error
}

// Observation is what the reconciler needs before it decides anything.
type Observation struct {
	// Subject is nil for a cluster that cannot be stopped.
	Subject *power.Subject
	// Pools has those whose nodes the reconciler chooses. The provider lists any other's in status itself.
	Pools map[v1alpha1.Pool]Shape
	// Memento is what a backup must hold of its status.
	Memento restore.State
}

// Shape is what a pool's new nodes are made from.
type Shape struct {
	Selector v1alpha1.Word
	Revision string
}

// ClusterStatus is how a cluster is once its provider has acted.
type ClusterStatus struct {
	// Access is an administrator's way in, or nil while it does not answer. It must not come from anything that a user can write.
	Access *rest.Config
	// Kubeconfig is for its users. When nil, they keep the one that they have.
	Kubeconfig []byte
	// Outcome needs only Backend and Requests.
	Outcome power.Outcome
}

type basePass = driver.Pass[*v1alpha1.Devenv]

// Pass is one reconcile of one Devenv, whose status is edited in place and stored at the end.
type Pass struct {
	*v1alpha1.Devenv
	*basePass
	// Credentials has the Secrets of those integrations that are set and whole.
	Credentials map[Integration]map[string][]byte
}

// Pools lists them in the order in which they are made.
var Pools = []v1alpha1.Pool{v1alpha1.PoolControl, v1alpha1.PoolWorker, v1alpha1.PoolGPU}

// PoolSpec is what a spec, or an administrator, says of one pool.
type PoolSpec struct {
	Replicas              int32
	Selector, MachineType v1alpha1.Word
}

// PoolOf returns one of the pools of spec, with those of defaults for the selector and the machine type that it leaves out.
func PoolOf(spec, defaults v1alpha1.DevenvPools, pool v1alpha1.Pool) PoolSpec {
	switch pool {
	case v1alpha1.PoolControl:
		return PoolSpec{
			spec.CtrlReplicas,
			cmp.Or(spec.CtrlSelector, defaults.CtrlSelector),
			cmp.Or(spec.CtrlMachineType, defaults.CtrlMachineType),
		}
	case v1alpha1.PoolWorker:
		return PoolSpec{
			spec.WorkerReplicas,
			cmp.Or(spec.WorkerSelector, defaults.WorkerSelector),
			cmp.Or(spec.WorkerMachineType, defaults.WorkerMachineType),
		}
	default:
		return PoolSpec{
			spec.GPUReplicas,
			cmp.Or(spec.GPUSelector, defaults.GPUSelector),
			cmp.Or(spec.GPUMachineType, defaults.GPUMachineType),
		}
	}
}

// EachNode visits the nodes of pools that should have a machine: those in the pools, and those that are still being drained.
func (p *Pass) EachNode(visit func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode)) {
	for _, pool := range Pools {
		nodes := *p.Status.Nodes(pool)
		for i := range nodes {
			visit(pool, &nodes[i])
		}
	}
	for i := range p.Status.PendingDeletion {
		if leaving := &p.Status.PendingDeletion[i]; !leaving.Drained {
			visit(leaving.Pool, &leaving.DevenvNode)
		}
	}
}
