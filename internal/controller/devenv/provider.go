// Package devenv reconciles Devenvs, which are Kubernetes clusters. It plans their node pools and does all the work
// inside them, such as draining and bootstrapping. A Provider creates the control plane and the machines.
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

// Provider creates and deletes clusters. Every method must be idempotent, because the controller may crash at any point
// and call it again.
type Provider interface {
	// Observe reads what exists, and changes nothing but the Pass. An error ends the reconcile.
	Observe(ctx context.Context, pass *Pass) (Observation, error)
	// Ensure creates the control plane, and a machine for each node in status, including nodes that are pending
	// deletion but not yet drained. It records what it learns about each node in status, and adds problems to
	// pass.Report.
	Ensure(ctx context.Context, pass *Pass, verdict power.Verdict) ClusterStatus
	// Release deletes the machine of a drained node. Until that is gone, it returns a problem that says what it is
	// waiting for.
	Release(ctx context.Context, pass *Pass, node v1alpha1.DevenvNode) error
	// Remove deletes the whole cluster. Like Release, it returns a problem until that is gone.
	Remove(ctx context.Context, pass *Pass) error
}

// Observation is what the reconciler needs before it decides anything.
type Observation struct {
	// Subject is nil for a cluster that cannot be stopped.
	Subject *power.Subject
	// Pools has an entry for each pool whose nodes the reconciler plans. The provider itself lists the nodes of any
	// other pool in status.
	Pools map[v1alpha1.Pool]PoolTemplate
	// RestoreState is the part of the status that must survive a backup and restore.
	RestoreState restore.State
}

// PoolTemplate describes the new nodes of a pool. Nodes with another Revision are replaced.
type PoolTemplate struct {
	Selector v1alpha1.Word
	Revision string
}

// ClusterStatus is the state of a cluster after Provider.Ensure.
type ClusterStatus struct {
	// Access has admin credentials for the API server, or is nil while that is not serving. It must not be built from
	// anything that a user can write.
	Access *rest.Config
	// Kubeconfig is published for the cluster's users. When it is nil, the published one is kept.
	Kubeconfig []byte
	// Outcome needs only its Backend and Requests set. The reconciler fills in the rest.
	Outcome power.Outcome
}

type basePass = driver.Pass[*v1alpha1.Devenv]

// Pass is one reconcile of one Devenv, whose status is edited in place and stored at the end.
type Pass struct {
	*v1alpha1.Devenv
	*basePass
	// Credentials has the Secret data of each integration that is set and whose Secret has all the required keys.
	Credentials map[Integration]map[string][]byte
}

// Pools lists the node pools in the order in which they are created.
var Pools = []v1alpha1.Pool{v1alpha1.PoolControl, v1alpha1.PoolWorker, v1alpha1.PoolGPU}

// PoolSpec is one pool's settings, from a Devenv's spec or the administrator's defaults.
type PoolSpec struct {
	Replicas              int32
	Selector, MachineType v1alpha1.Word
}

// PoolOf returns the settings of one pool of spec. An unset selector or machine type is taken from defaults.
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

// EachNode visits every node that should have a machine: those in the pools, and those that are still being drained.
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
