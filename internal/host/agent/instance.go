package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// retryDelay is how long to wait before retrying a call to the runtime that failed.
const retryDelay = 2 * time.Second

// retryUnavailable requeues without an error if the runtime is unavailable, which the Fleet's status already reports.
func retryUnavailable(err error) (ctrl.Result, error) {
	if status.Code(err) == codes.Unavailable {
		return ctrl.Result{RequeueAfter: retryDelay}, nil
	}
	return ctrl.Result{}, err
}

func (a *Agent) manages(instance *v1alpha1.Instance) bool {
	_, managedElsewhere := instance.Annotations[v1alpha1.AnnotationManagedBy]
	return !managedElsewhere && (a.WatchFilter == "" || instance.Labels[v1alpha1.LabelWatchFilter] == a.WatchFilter)
}

func (a *Agent) reconcileInstance(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	instance := &v1alpha1.Instance{}
	if err := a.Get(ctx, request.NamespacedName, instance); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	have, wait, err := a.sweep(ctx, request.NamespacedName, instance)
	if err != nil {
		return retryUnavailable(err)
	}
	var result ctrl.Result
	// An Instance that this agent does not manage is still synced if the runtime already has it, or if it is being
	// deleted. Otherwise a label or an annotation could block a drain or a deletion.
	if instance.Status.Assignment != nil && (a.manages(instance) || have != nil || instance.DeletionTimestamp != nil) {
		result, err = a.syncInstance(ctx, instance, have)
		if err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{RequeueAfter: health.Soonest(result.RequeueAfter, wait)}, nil
}

// syncInstance makes the runtime's instance match the assignment, and writes the result to status.host. have is nil if
// the runtime has no such instance.
func (a *Agent) syncInstance(ctx context.Context, instance *v1alpha1.Instance, have *runtimev1.Instance) (_ ctrl.Result, err error) {
	host := &v1alpha1.HostStatus{}
	if known := instance.Status.Host; known != nil {
		host.ObservedRevision = known.ObservedRevision
		host.InstanceID = known.InstanceID
		host.Restored = known.Restored
	}
	var failure error
	switch {
	case instance.DeletionTimestamp != nil && mustShutDown(instance, have):
		settings := proto.CloneOf(have.GetSettings())
		settings.Power = runtimev1.Power_POWER_OFF
		settings.Restore = nil
		_, failure = a.runtime.UpdateInstance(ctx, &runtimev1.UpdateInstanceRequest{Id: have.GetId(), Settings: settings})
	case instance.DeletionTimestamp != nil:
		a.secrets.Delete(instance.Status.ID)
		_, failure = a.runtime.DeleteInstance(ctx, &runtimev1.DeleteInstanceRequest{Id: string(instance.Status.ID)})
		host.State = v1alpha1.HostDeleted
	case have == nil && host.InstanceID != "":
		host.State = v1alpha1.HostStopped
		failure = errors.New(
			"its root disk and its memory are missing; an administrator can bring back the host's folder, or the Instance can be deleted")
	case have == nil:
		host.State, failure = a.create(ctx, instance)
	default:
		failure = a.update(ctx, instance, have)
	}
	have, err = a.find(ctx, instance)
	if err != nil {
		return retryUnavailable(err)
	}
	if have != nil {
		a.describe(ctx, host, have)
	}
	var result ctrl.Result
	if failure != nil {
		host.Problem = problemOf(failure)
		result.RequeueAfter = retryDelay
	} else if have != nil {
		host.ObservedRevision = instance.Status.Assignment.Revision
	}
	if equality.Semantic.DeepEqual(host, instance.Status.Host) {
		return result, nil
	}
	return result, patchHostStatus(ctx, a, instance, host)
}

// mustShutDown reports whether a guest may have writes in its memory for a Disk that outlives it. A guest that cannot be
// woken to shut down does not hold up its deletion.
func mustShutDown(instance *v1alpha1.Instance, have *runtimev1.Instance) bool {
	keepsDisk := slices.ContainsFunc(instance.Spec.Disks, func(disk v1alpha1.InstanceDisk) bool { return disk.DiskRef != nil })
	status := have.GetStatus()
	if !keepsDisk || have == nil || status.GetState() == runtimev1.State_STATE_STOPPED {
		return false
	}
	return status.GetState() == runtimev1.State_STATE_RUNNING || status.GetProblem() == nil ||
		status.GetProblem().GetReason() == v1alpha1.ReasonHibernationFailed
}

func problemOf(err error) *v1alpha1.HostProblem {
	return &v1alpha1.HostProblem{Reason: v1alpha1.ReasonHostError, Message: health.Clip("its host says: " + status.Convert(err).Message())}
}

func (a *Agent) find(ctx context.Context, instance *v1alpha1.Instance) (*runtimev1.Instance, error) {
	list, err := a.runtime.ListInstances(ctx, &runtimev1.ListInstancesRequest{Id: string(instance.Status.ID)})
	if len(list.GetInstances()) == 0 {
		return nil, err
	}
	return list.GetInstances()[0], nil
}

func (a *Agent) secretsOf(instance *v1alpha1.Instance) (secrets v1alpha1.InstanceSecrets, ok bool) {
	found, _ := a.secrets.Load(instance.Status.ID)
	secrets, ok = found.(v1alpha1.InstanceSecrets)
	return secrets, ok
}

// create creates the instance in the runtime. It returns the state to report in case the instance still does not exist.
func (a *Agent) create(ctx context.Context, instance *v1alpha1.Instance) (v1alpha1.HostState, error) {
	secrets, received := a.secretsOf(instance)
	if instance.Spec.HasSecrets() && !received {
		return v1alpha1.HostAwaitingSecrets, nil
	}
	for _, disk := range instance.Status.Assignment.Disks {
		if err := a.ensureDisk(ctx, instance.Namespace, disk); err != nil {
			return v1alpha1.HostStopped, err
		}
	}
	_, err := a.runtime.CreateInstance(ctx, &runtimev1.CreateInstanceRequest{
		Instance: a.desiredInstance(instance),
		Secrets:  &runtimev1.Secrets{Ignition: secrets.Ignition, UserData: secrets.UserData, DockerConfig: secrets.DockerConfig},
	})
	if err == nil {
		a.secrets.Delete(instance.Status.ID)
	}
	return v1alpha1.HostStopped, err
}

// update applies the differences in devices and settings. It continues after a failure and returns the first, so that
// one bad device blocks neither the others nor a change of power.
func (a *Agent) update(ctx context.Context, instance *v1alpha1.Instance, have *runtimev1.Instance) error {
	want := a.desiredInstance(instance)
	id := have.GetId()
	var failure error
	note := func(_ *runtimev1.Done, err error) { failure = cmp.Or(failure, err) }
	for _, nic := range have.GetNetworkInterfaces() {
		if !slices.ContainsFunc(want.GetNetworkInterfaces(), func(other *runtimev1.NetworkInterface) bool {
			return other.DeviceID() == nic.DeviceID()
		}) {
			note(a.runtime.DetachNetworkInterface(ctx, &runtimev1.DetachRequest{InstanceId: id, Device: nic.DeviceID()}))
		}
	}
	for _, nic := range want.GetNetworkInterfaces() {
		if !contains(have.GetNetworkInterfaces(), nic) {
			note(a.runtime.AttachNetworkInterface(ctx, &runtimev1.AttachNetworkInterfaceRequest{InstanceId: id, NetworkInterface: nic}))
		}
	}
	for _, disk := range have.GetDisks() {
		if !contains(want.GetDisks(), disk) {
			note(a.runtime.DetachDisk(ctx, &runtimev1.DetachRequest{InstanceId: id, Device: disk.GetId()}))
		}
	}
	for i, disk := range want.GetDisks() {
		if !contains(have.GetDisks(), disk) {
			note(nil, a.ensureDisk(ctx, instance.Namespace, instance.Status.Assignment.Disks[i]))
			note(a.runtime.AttachDisk(ctx, &runtimev1.AttachDiskRequest{InstanceId: id, Disk: disk}))
		}
	}
	if secrets, received := a.secretsOf(instance); received || !proto.Equal(want.GetSettings(), have.GetSettings()) {
		updated, err := a.runtime.UpdateInstance(ctx, &runtimev1.UpdateInstanceRequest{
			Id:           id,
			Settings:     want.GetSettings(),
			DockerConfig: secrets.DockerConfig,
		})
		note(updated, err)
		if err == nil {
			a.secrets.Delete(instance.Status.ID)
		}
	}
	return failure
}

func contains[Message proto.Message](list []Message, message Message) bool {
	return slices.ContainsFunc(list, func(other Message) bool { return proto.Equal(other, message) })
}
