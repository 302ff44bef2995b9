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

// A reservation is a Secret beside the records. It is named after a machine, so the API server lets only one Devenv have that.
const machineKey = "machine"

// lendLabel is what an administrator puts on a machine in Omni to let Devenvs take it, and so wipe it. A host name proves nothing.
const lendLabel = "dormouse.dev/lend"

// claimed matches the host name of a machine that was made for some Devenv's node, whatever else that name contains.
var claimed = regexp.MustCompile(`-(control|worker|gpu)-[0-9a-f]{8}($|-)`)

func (c *cluster) readReservations(ctx context.Context) error {
	var list corev1.SecretList
	if err := c.Client.List(ctx, &list, client.InNamespace(c.Home), client.MatchingLabels(c.marks())); err != nil {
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

// lendable lists the free machines that a pool may take, those that it asks for first.
func (c *cluster) lendable(pool v1alpha1.Pool) []string {
	// Nothing says what a warm machine's type is, nor whether it has a GPU.
	takesWarm := len(c.WarmPool) > 0 &&
		pool != v1alpha1.PoolGPU &&
		devenv.PoolOf(c.Spec.DevenvPools, v1alpha1.DevenvPools{}, pool).MachineType == ""
	var asked, warm []string
	for _, id := range slices.Sorted(maps.Keys(c.omni.machines)) {
		machine := c.omni.machines[id].Spec
		_, lent := c.omni.machines[id].Metadata.Labels[lendLabel]
		switch host := machine.host(); {
		case !lent || machine.Cluster != "" || !machine.Connected || claimed.MatchString(host):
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

// reserve gives a node the first of the machines that nobody else has, if there is one.
func (c *cluster) reserve(
	ctx context.Context,
	pool v1alpha1.Pool,
	node *v1alpha1.DevenvNode,
	machines ...string,
) (reserved bool, err error) {
	for _, id := range machines {
		reservation := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: c.Home, Name: children.Name("omni-machine", id), Labels: c.marksOf(pool, node)},
			Data:       map[string][]byte{machineKey: []byte(id)},
		}
		if err := c.Client.Create(ctx, reservation); err == nil {
			c.reservations[node.Name] = reservation
			c.match(pool, node)
			return true, nil
		} else if !apierrors.IsAlreadyExists(err) {
			return false, fmt.Errorf("reserving the machine %s: %w", id, err)
		}
	}
	return false, nil
}
