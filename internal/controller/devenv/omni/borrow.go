package omni

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// machineKey is the key of the machine's ID in a reservation. A reservation is a Secret in Dormouse's namespace that is
// named after the machine, so the API server lets only one Devenv reserve it.
const machineKey = "machine"

// lendLabel is set by an administrator on a machine in Omni to allow Devenvs to borrow it, which wipes it. A matching
// host name alone is not permission.
const lendLabel = "dormouse.dev/lend"

// nodeHostName matches a host name that contains the name of some Devenv's node. Such a machine was created for that
// node, and is never borrowed.
var nodeHostName = regexp.MustCompile(`-(control|worker|gpu)-[0-9a-f]{8}($|-)`)

func (c *cluster) readReservations(ctx context.Context) error {
	var list corev1.SecretList
	if err := c.Client.List(ctx, &list, client.InNamespace(c.Home), client.MatchingLabels(c.ownerLabels())); err != nil {
		return health.Unobserved("its reservations", err)
	}
	c.reservations = map[string]*corev1.Secret{}
	for i := range list.Items {
		if node := list.Items[i].Labels[nodeLabel]; node != "" {
			c.reservations[node] = &list.Items[i]
		}
	}
	return nil
}

// lendable lists the free machines that a pool may borrow: first those that match spec.storageSelector, then those of
// the warm pool.
func (c *cluster) lendable(pool v1alpha1.Pool) []string {
	// A warm machine's type and GPUs are unknown, so a pool that asks for either cannot use one.
	takesWarm := len(c.WarmPool) > 0 &&
		pool != v1alpha1.PoolGPU &&
		devenv.PoolOf(c.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).MachineType == ""
	var asked, warm []string
	for _, id := range slices.Sorted(maps.Keys(c.omni.machines)) {
		machine := c.omni.machines[id].Spec
		_, lent := c.omni.machines[id].Metadata.Labels[lendLabel]
		switch host := machine.host(); {
		case !lent || machine.Cluster != "" || !machine.Connected || nodeHostName.MatchString(host):
		case !canJoin(c.omni.machines[id], c.spec.TalosVersion):
		case pool == v1alpha1.PoolWorker &&
			c.spec.StorageSelector != "" &&
			strings.Contains(host, strings.ToLower(string(c.spec.StorageSelector))):
			asked = append(asked, id)
		case takesWarm &&
			!slices.ContainsFunc(c.WarmPool, func(word string) bool { return !strings.Contains(host, strings.ToLower(word)) }):
			warm = append(warm, id)
		}
	}
	return append(asked, warm...)
}

// reserve reserves for node the first of machines that no other Devenv has reserved, and reports whether there was one.
func (c *cluster) reserve(
	ctx context.Context,
	pool v1alpha1.Pool,
	node *v1alpha1.DevenvNode,
	machines ...string,
) (reserved bool, err error) {
	for _, id := range machines {
		reservation := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: c.Home, Name: children.Name("omni-machine", id), Labels: c.nodeLabels(pool, node)},
			Data:       map[string][]byte{machineKey: []byte(id)},
		}
		err := c.Client.Create(ctx, reservation)
		if apierrors.IsAlreadyExists(err) {
			continue
		}
		if err != nil {
			return false, fmt.Errorf("reserving the machine %s: %w", id, err)
		}
		c.reservations[node.Name] = reservation
		c.matchMachine(node)
		return true, nil
	}
	return false, nil
}

// returnMisfit gives back a borrowed machine that Omni would refuse, as after an edit of talosVersion, so that node gets
// another. Omni stops at the first machine that it refuses, so one would hold up the whole cluster.
func (c *cluster) returnMisfit(ctx context.Context, node *v1alpha1.DevenvNode) error {
	machine := c.omni.machines[node.UID]
	if !node.Borrowed || node.Joined || machine == nil || machine.Spec.Cluster != "" || canJoin(machine, c.spec.TalosVersion) {
		return nil
	}
	if reservation := c.reservations[node.Name]; reservation != nil {
		if err := c.delete(ctx, reservation); err != nil {
			return err
		}
		delete(c.reservations, node.Name)
	}
	node.Borrowed = false
	node.UID = ""
	node.Hostname = ""
	return nil
}
