//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/netutil/notify"
)

// What matches these can be a file's name, and a part of an option.
var (
	idPattern     = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,63}$`)
	serialPattern = regexp.MustCompile(`^[a-z]{1,20}$`)
	done          = &runtimev1.Done{}
)

func require(holds bool, otherwise string) error {
	if !holds {
		return status.Error(codes.InvalidArgument, otherwise)
	}
	return nil
}

func checkID(id string) error {
	return require(idPattern.MatchString(id), "an id is up to 64 lower-case letters, digits and dashes")
}

func checkSettings(s *runtimev1.Settings) error {
	return require(s.GetPower() != 0 && s.GetCpus() >= 1 && s.GetCpus() <= 255 && s.GetMemoryBytes() >= 16<<20,
		"settings need a power, 1 to 255 CPUs and at least 16 MiB of memory")
}

func checkInterface(nic *runtimev1.NetworkInterface) error {
	address, err := netip.ParsePrefix(nic.GetAddress())
	return cmp.Or(
		checkID(nic.GetNetwork().GetId()),
		require(err == nil && address.Addr().Is4() && address.Bits() <= 30, "an interface needs an IPv4 address such as 10.0.0.2/24"),
	)
}

func (r *Runtime) find(id string) (*machine, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.machines[id]; m != nil {
		return m, nil
	}
	return nil, cmp.Or(checkID(id), status.Errorf(codes.NotFound, "there is no instance %s", id))
}

// edit changes an instance. With optional, that need not exist.
func (r *Runtime) edit(id string, optional bool, edit func(*wanted)) (*runtimev1.Done, error) {
	m, err := r.find(id)
	if optional && status.Code(err) == codes.NotFound {
		return done, nil
	} else if err != nil {
		return nil, err
	}
	defer r.announce(id)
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
	id := instance.GetId()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.machines[id] != nil {
		return nil, status.Errorf(codes.AlreadyExists, "there is an instance %s", id)
	}
	faults := []error{
		checkID(id),
		checkSettings(instance.GetSettings()),
		require(len(devicesOf(instance)) <= slots-firstSlot, "an instance can have 24 disks and interfaces"),
	}
	for _, disk := range instance.GetDisks() {
		faults = append(faults, r.checkAttach(id, disk))
	}
	for _, nic := range instance.GetNetworkInterfaces() {
		faults = append(faults, checkInterface(nic))
	}
	if err := cmp.Or(faults...); err != nil {
		return nil, err
	}
	instance.Status = nil
	want := &wanted{UID: firstUID, Instance: wireInstance{instance}, DockerConfig: request.GetSecrets().GetDockerConfig()}
	for slices.ContainsFunc(slices.Collect(maps.Values(r.machines)), func(m *machine) bool { return m.uid == want.UID }) {
		want.UID++
	}
	dir := filepath.Join(r.instancesDir(), id)
	staged := dir + files.StagedSuffix
	defer os.RemoveAll(staged)
	if err := errors.Join(furnish(staged, want.UID, instance, request.GetSecrets()), store(staged, wantedFile, want)); err != nil {
		return nil, err
	}
	if err := os.Rename(staged, dir); err != nil {
		return nil, err
	}
	m := r.add(id, want)
	r.workers.Go(func() { m.work(r.alive) })
	return done, nil
}

// UpdateInstance implements runtimev1.RuntimeServer.
func (r *Runtime) UpdateInstance(_ context.Context, request *runtimev1.UpdateInstanceRequest) (*runtimev1.Done, error) {
	if err := checkSettings(request.GetSettings()); err != nil {
		return nil, err
	}
	return r.edit(request.GetId(), false, func(w *wanted) {
		_, unpulled := os.Stat(filepath.Join(r.instancesDir(), request.GetId(), rootFile))
		w.Instance.Settings = request.GetSettings()
		if len(request.GetDockerConfig()) > 0 && unpulled != nil {
			w.DockerConfig = request.GetDockerConfig()
		}
	})
}

// DeleteInstance implements runtimev1.RuntimeServer.
func (r *Runtime) DeleteInstance(_ context.Context, request *runtimev1.DeleteInstanceRequest) (*runtimev1.Done, error) {
	return r.edit(request.GetId(), true, func(w *wanted) { w.Deleting = true })
}

// AttachNetworkInterface implements runtimev1.RuntimeServer.
func (r *Runtime) AttachNetworkInterface(_ context.Context, request *runtimev1.AttachNetworkInterfaceRequest) (*runtimev1.Done, error) {
	nic := request.GetNetworkInterface()
	if err := checkInterface(nic); err != nil {
		return nil, err
	}
	return r.edit(request.GetInstanceId(), false, func(w *wanted) {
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
	return r.edit(request.GetInstanceId(), true, func(w *wanted) {
		w.Instance.NetworkInterfaces = slices.DeleteFunc(w.Instance.NetworkInterfaces, func(nic *runtimev1.NetworkInterface) bool {
			return nic.DeviceID() == request.GetDevice()
		})
	})
}

// SetPeers implements runtimev1.RuntimeServer. VXLAN runs over IPv4 here, so other peers are passed over.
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

// watcher gathers ids, so that a slow one holds nothing up and misses nothing.
type watcher struct {
	changed notify.Signal
	ids     map[string]bool
}

func (r *Runtime) announce(id string) {
	r.watchMu.Lock()
	defer r.watchMu.Unlock()
	for w := range r.watchers {
		w.ids[id] = true
		w.changed.Broadcast()
	}
}

// Watch implements runtimev1.RuntimeServer.
func (r *Runtime) Watch(_ *runtimev1.WatchRequest, call runtimev1.Runtime_WatchServer) error {
	w := &watcher{ids: map[string]bool{}}
	take := func() (ids []string, next <-chan struct{}) {
		r.watchMu.Lock()
		defer r.watchMu.Unlock()
		ids = slices.Collect(maps.Keys(w.ids))
		r.watchers[w] = true
		clear(w.ids)
		return ids, w.changed.Next()
	}
	defer func() {
		r.watchMu.Lock()
		defer r.watchMu.Unlock()
		delete(r.watchers, w)
	}()
	_, next := take()
	for ids := []string{""}; ; ids, next = take() {
		for _, id := range ids {
			if err := call.Send(&runtimev1.WatchResponse{InstanceId: id}); err != nil {
				return err
			}
		}
		select {
		case <-next:
		case <-call.Context().Done():
			return nil
		}
	}
}
