package agent

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// register creates or updates the Fleet. It applies only the agent's own fields, so an administrator's taints and
// cordon are kept.
func (a *Agent) register(ctx context.Context) error {
	fleet := &v1alpha1.Fleet{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Fleet"},
		ObjectMeta: metav1.ObjectMeta{Name: a.Fleet, Labels: a.Labels}, Spec: v1alpha1.FleetSpec{ProviderID: a.ProviderID},
	}
	body, err := json.Marshal(fleet)
	if err != nil {
		return err
	}
	return a.Patch(ctx, fleet, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner("dormouse-agent"), client.ForceOwnership)
}

func (a *Agent) enqueueFleet() {
	select {
	case a.fleetEvents <- struct{}{}:
	default:
	}
}

// reportFleet writes the Fleet's status at each heartbeat, and sooner if it has changed.
func (a *Agent) reportFleet(ctx context.Context) error {
	var last *v1alpha1.FleetReport
	beat := time.NewTicker(v1alpha1.HeartbeatInterval)
	defer beat.Stop()
	for {
		if now := a.describeHost(ctx); last == nil || !equality.Semantic.DeepEqual(last, now) {
			if err := a.writeFleet(ctx, *now); err == nil {
				last = now
			} else if ctx.Err() == nil {
				slog.Warn("reporting the Fleet failed", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-a.fleetEvents:
		case <-beat.C:
			last = nil
		}
	}
}

func (a *Agent) describeHost(ctx context.Context) *v1alpha1.FleetReport {
	ctx, cancel := context.WithTimeout(ctx, v1alpha1.HeartbeatInterval/2)
	defer cancel()
	hostname, _ := os.Hostname()
	status, err := a.runtime.Status(ctx, &runtimev1.StatusRequest{})
	host := &v1alpha1.FleetReport{
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: a.Address}, {Type: corev1.NodeHostName, Address: hostname}},
		Port:      int32(a.Port), Certificate: string(a.certificate.Cert),
		Runtime: &v1alpha1.RuntimeInfo{
			Name:        status.GetName(),
			Version:     status.GetVersion(),
			Accelerator: status.GetAccelerator(),
			WhyEmulated: health.Clip(status.GetWhyEmulated()),
		},
	}
	if a.OnNode {
		host.NodeName = a.Fleet
	}
	if err != nil {
		host.Runtime.Error = health.Clip(err.Error())
	} else {
		host.Capacity = resourcesOf(status.GetCapacity())
		host.Allocatable = resourcesOf(status.GetAllocatable())
	}
	return host
}

func resourcesOf(from *runtimev1.Resources) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:     *resource.NewQuantity(from.GetCpus(), resource.DecimalSI),
		corev1.ResourceMemory:  *resource.NewQuantity(from.GetMemoryBytes(), resource.BinarySI),
		corev1.ResourceStorage: *resource.NewQuantity(from.GetStorageBytes(), resource.BinarySI),
	}
}

func (a *Agent) writeFleet(ctx context.Context, host v1alpha1.FleetReport) error {
	ctx, cancel := context.WithTimeout(ctx, v1alpha1.HeartbeatInterval)
	defer cancel()
	host.Heartbeat = new(metav1.Now())
	body, err := json.Marshal(map[string]v1alpha1.FleetReport{"status": host})
	if err != nil {
		return err
	}
	write := func() error {
		return a.Status().Patch(
			ctx,
			&v1alpha1.Fleet{ObjectMeta: metav1.ObjectMeta{Name: a.Fleet}},
			client.RawPatch(types.MergePatchType, body),
		)
	}
	if err := write(); !apierrors.IsNotFound(err) {
		return err
	}
	if err := a.register(ctx); err != nil {
		return err
	}
	return write()
}

// reconcilePeers sends the runtime the addresses of all other hosts, whichever Fleet has changed.
func (a *Agent) reconcilePeers(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var fleets v1alpha1.FleetList
	if err := a.List(ctx, &fleets, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	peers := &runtimev1.SetPeersRequest{}
	for i := range fleets.Items {
		if address := fleets.Items[i].Address(); address != "" && address != a.Address {
			peers.Addresses = append(peers.Addresses, address)
		}
	}
	_, err := a.runtime.SetPeers(ctx, peers)
	return retryUnavailable(err)
}
