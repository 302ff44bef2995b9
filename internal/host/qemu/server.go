//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
)

// done is the reply of the calls that return nothing.
var done = &runtimev1.Done{}

func (r *Runtime) find(id string) (*machine, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.machines[id]; m != nil {
		return m, nil
	}
	return nil, cmp.Or(checkID(id), status.Errorf(codes.NotFound, "there is no instance %s", id))
}

// edit changes an instance's desired state. With ignoreNotFound, it succeeds if there is no such instance.
func (r *Runtime) edit(id string, ignoreNotFound bool, edit func(*desired)) (*runtimev1.Done, error) {
	m, err := r.find(id)
	if ignoreNotFound && status.Code(err) == codes.NotFound {
		return done, nil
	}
	if err != nil {
		return nil, err
	}
	defer r.notifyWatchers(id)
	return done, m.change(edit)
}

// ListInstances implements runtimev1.RuntimeServer.
func (r *Runtime) ListInstances(_ context.Context, request *runtimev1.ListInstancesRequest) (*runtimev1.ListInstancesResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := &runtimev1.ListInstancesResponse{}
	for id, m := range r.machines {
		if request.GetId() == "" || request.GetId() == id {
			list.Instances = append(list.Instances, m.describe())
		}
	}
	return list, nil
}

// CreateInstance implements runtimev1.RuntimeServer.
func (r *Runtime) CreateInstance(_ context.Context, request *runtimev1.CreateInstanceRequest) (*runtimev1.Done, error) {
	instance := request.GetInstance()
	want := &desired{Instance: wireInstance{instance}, DockerConfig: request.GetSecrets().GetDockerConfig()}
	return done, r.create(want, func(dir string) error { return r.populateFolder(dir, instance, request.GetSecrets()) })
}

// create makes the folder of a new instance, with what fill puts in it, and starts its worker.
func (r *Runtime) create(want *desired, fill func(dir string) error) error {
	instance := want.Instance.Instance
	id := instance.GetId()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.machines[id] != nil {
		return status.Errorf(codes.AlreadyExists, "there is an instance %s", id)
	}
	errs := []error{
		checkID(id),
		checkSettings(instance.GetSettings()),
		checkDeviceCount(instance),
	}
	for _, disk := range instance.GetDisks() {
		errs = append(errs, r.checkAttach(id, disk))
	}
	for _, nic := range instance.GetNetworkInterfaces() {
		errs = append(errs, checkInterface(nic))
	}
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	instance.Status = nil
	want.UID = firstUID
	for slices.ContainsFunc(slices.Collect(maps.Values(r.machines)), func(m *machine) bool { return m.uid == want.UID }) {
		want.UID++
	}
	err := files.CreateFolder(filepath.Join(r.instancesDir(), id), func(dir string) error {
		if err := fill(dir); err != nil {
			return err
		}
		return errors.Join(addConsole(dir, want.UID), grantAccess(dir, want.UID), store(dir, desiredFile, want))
	})
	if err != nil {
		return err
	}
	m := r.add(id, want)
	// Only an instance that has come from another host has these.
	_, _ = m.loadRecords()
	m.updateStatus(0)
	r.workers.Go(func() { m.work(r.lifetime) })
	return nil
}

// UpdateInstance implements runtimev1.RuntimeServer.
func (r *Runtime) UpdateInstance(_ context.Context, request *runtimev1.UpdateInstanceRequest) (*runtimev1.Done, error) {
	if err := checkSettings(request.GetSettings()); err != nil {
		return nil, err
	}
	return r.edit(request.GetId(), false, func(w *desired) {
		w.Instance.Settings = request.GetSettings()
		// The pull credentials are needed only until the root disk exists.
		dir := filepath.Join(r.instancesDir(), request.GetId())
		if len(request.GetDockerConfig()) > 0 && !hasRootDisk(dir) {
			w.DockerConfig = request.GetDockerConfig()
		}
	})
}

// DeleteInstance implements runtimev1.RuntimeServer.
func (r *Runtime) DeleteInstance(_ context.Context, request *runtimev1.DeleteInstanceRequest) (*runtimev1.Done, error) {
	return r.edit(request.GetId(), true, func(w *desired) { w.Deleting = true })
}

// AttachNetworkInterface implements runtimev1.RuntimeServer.
func (r *Runtime) AttachNetworkInterface(_ context.Context, request *runtimev1.AttachNetworkInterfaceRequest) (*runtimev1.Done, error) {
	nic := request.GetNetworkInterface()
	if err := checkInterface(nic); err != nil {
		return nil, err
	}
	return r.edit(request.GetInstanceId(), false, func(w *desired) {
		w.Instance.NetworkInterfaces = upsert(w.Instance.NetworkInterfaces, nic, (*runtimev1.NetworkInterface).DeviceID)
	})
}

func upsert[Device *runtimev1.Disk | *runtimev1.NetworkInterface](devices []Device, device Device, id func(Device) string) []Device {
	at := slices.IndexFunc(devices, func(other Device) bool { return id(other) == id(device) })
	if at < 0 {
		return append(devices, device)
	}
	devices[at] = device
	return devices
}

// DetachNetworkInterface implements runtimev1.RuntimeServer.
func (r *Runtime) DetachNetworkInterface(_ context.Context, request *runtimev1.DetachRequest) (*runtimev1.Done, error) {
	return r.edit(request.GetInstanceId(), true, func(w *desired) {
		w.Instance.NetworkInterfaces = slices.DeleteFunc(w.Instance.NetworkInterfaces, func(nic *runtimev1.NetworkInterface) bool {
			return nic.DeviceID() == request.GetDevice()
		})
	})
}

// SetPeers implements runtimev1.RuntimeServer. It ignores IPv6 peers, because VXLAN runs over IPv4 here.
func (r *Runtime) SetPeers(_ context.Context, request *runtimev1.SetPeersRequest) (*runtimev1.Done, error) {
	var peers []netip.Addr
	for _, text := range request.GetAddresses() {
		if address, err := netip.ParseAddr(text); err == nil && address.Is4() {
			peers = append(peers, address)
		}
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	return done, r.networks.SetPeers(slices.Compact(peers))
}
