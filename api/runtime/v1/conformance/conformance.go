// Package conformance tests that a runtime does what runtime.proto says. Call Run from a test of your own.
package conformance

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// Guest describes an image that the runtime can boot. It must use DHCP, print something on its serial line,
// give devices up when asked, shut down on the power button, and have a server that starts by sending a line, as SSH does.
type Guest struct {
	Image       string
	MemoryBytes int64
	Port        uint32
	// Patience is the timeout of each step, a boot included.
	Patience time.Duration
}

type suite struct {
	*testing.T
	runtimev1.RuntimeClient
	Guest
	ctx context.Context
}

// Run leaves nothing behind on a runtime that passes.
func Run(t *testing.T, runtime runtimev1.RuntimeClient, guest Guest) {
	for name, test := range map[string]func(suite){"Host": host, "Refusals": refusals, "Disks": disks, "Life": life} {
		t.Run(name, func(t *testing.T) { test(suite{t, runtime, guest, t.Context()}) })
	}
}

func newID() string { return "conformance-" + strings.ToLower(rand.Text()) }

func (s suite) want(code codes.Code, what string, err error) {
	s.Helper()
	if status.Code(err) != code {
		s.Fatalf("%s: got %v, want %s", what, err, code)
	}
}

func (s suite) done(_ *runtimev1.Done, err error) {
	s.Helper()
	s.want(codes.OK, "a call", err)
}

func failure(_ *runtimev1.Done, err error) error { return err }

func (s suite) eventually(check func() error) {
	s.Helper()
	for deadline := time.Now().Add(s.Patience); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			s.Fatal(err)
		}
	}
}

func (s suite) await(id, what string, holds func(*runtimev1.InstanceStatus) bool) {
	s.Helper()
	s.eventually(func() error {
		list, err := s.ListInstances(s.ctx, &runtimev1.ListInstancesRequest{Id: id})
		if err == nil && (len(list.GetInstances()) != 1 || !holds(list.GetInstances()[0].GetStatus())) {
			err = fmt.Errorf("want it %s; got %v", what, list)
		}
		return err
	})
}

func (s suite) awaitState(id string, state runtimev1.State) {
	s.Helper()
	s.await(id, state.String(), func(is *runtimev1.InstanceStatus) bool { return is.GetState() == state })
}

func (s suite) settings(power runtimev1.Power, bootToken string) *runtimev1.Settings {
	return &runtimev1.Settings{
		Power:           power,
		Cpus:            1,
		MemoryBytes:     s.MemoryBytes,
		BootToken:       bootToken,
		ShutdownSeconds: int64(s.Patience.Seconds()),
	}
}

// create makes an instance that is off.
func (s suite) create(image string, secrets *runtimev1.Secrets, disks ...*runtimev1.Disk) *runtimev1.Instance {
	s.Helper()
	id := newID()
	instance := &runtimev1.Instance{
		Id:                id,
		Labels:            map[string]string{"made-by": "conformance"},
		Origin:            &runtimev1.Origin{Image: image, RootDiskBytes: 10 << 30, Hostname: "conformance"},
		Settings:          s.settings(runtimev1.Power_POWER_OFF, ""),
		Disks:             disks,
		NetworkInterfaces: []*runtimev1.NetworkInterface{{Address: "10.9.0.2/24", Network: &runtimev1.Network{Id: id}}},
	}
	s.done(s.CreateInstance(s.ctx, &runtimev1.CreateInstanceRequest{Instance: instance, Secrets: secrets}))
	s.Cleanup(func() {
		ctx := context.WithoutCancel(s.ctx)
		s.done(s.DeleteInstance(ctx, &runtimev1.DeleteInstanceRequest{Id: id}))
		s.eventually(func() error {
			list, err := s.ListInstances(ctx, &runtimev1.ListInstancesRequest{Id: id})
			if len(list.GetInstances()) > 0 {
				return fmt.Errorf("it is still listed: %v", list)
			}
			return err
		})
	})
	return instance
}

func (s suite) disk(size int64) *runtimev1.Disk {
	s.Helper()
	disk := &runtimev1.Disk{Id: newID(), Serial: "data"}
	s.done(s.EnsureDisk(s.ctx, &runtimev1.EnsureDiskRequest{Id: disk.GetId(), SizeBytes: size}))
	s.Cleanup(func() {
		s.done(s.DeleteDisk(context.WithoutCancel(s.ctx), &runtimev1.DeleteDiskRequest{Id: disk.GetId()}))
	})
	return disk
}

func (s suite) open(kind runtimev1.Target_Kind, id string) (*runtimev1.Stream, error) {
	return runtimev1.OpenStream(s.ctx, s, &runtimev1.Target{Kind: kind, Id: id, Port: s.Port})
}

func (s suite) read(kind runtimev1.Target_Kind, id string) []byte {
	s.Helper()
	stream, err := s.open(kind, id)
	s.want(codes.OK, "opening", err)
	defer stream.Close()
	content, err := io.ReadAll(stream)
	s.want(codes.OK, "reading", err)
	return content
}

func (s suite) awaitGreeting(id string) {
	s.Helper()
	s.eventually(func() error {
		stream, err := s.open(runtimev1.Target_KIND_PORT, id)
		if err != nil {
			return err
		}
		defer stream.Close()
		_, err = bufio.NewReader(stream).ReadString('\n')
		return err
	})
}

func host(s suite) {
	is, err := s.Status(s.ctx, &runtimev1.StatusRequest{})
	room := is.GetAllocatable()
	if err != nil ||
		is.GetName() == "" ||
		is.GetVersion() == "" ||
		min(room.GetCpus(), room.GetMemoryBytes(), room.GetStorageBytes()) <= 0 {
		s.Fatalf("Status gave %v, %v", is, err)
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.Patience)
	defer cancel()
	events, err := s.Watch(ctx, &runtimev1.WatchRequest{})
	s.want(codes.OK, "watching", err)
	if first, err := events.Recv(); err != nil || first.GetInstanceId() != "" {
		s.Fatalf("the first event is %v, %v", first, err)
	}
	secret := []byte("not-to-be-listed")
	instance := s.create(s.Image, &runtimev1.Secrets{UserData: secret})
	for event := (*runtimev1.WatchResponse)(nil); event.GetInstanceId() != instance.GetId(); {
		event, err = events.Recv()
		s.want(codes.OK, "waiting for the event of a new instance", err)
	}
	s.awaitState(instance.GetId(), runtimev1.State_STATE_STOPPED)
	list, err := s.ListInstances(s.ctx, &runtimev1.ListInstancesRequest{})
	if err != nil || !strings.Contains(list.String(), "made-by") || strings.Contains(list.String(), string(secret)) {
		s.Errorf("want its labels and none of its secrets; got %v, %v", list, err)
	}
}

func refusals(s suite) {
	instance := s.create("host:"+newID(), nil)
	unknown := newID()
	on := s.settings(runtimev1.Power_POWER_ON, "")
	s.want(codes.AlreadyExists, "a second create", failure(s.CreateInstance(s.ctx, &runtimev1.CreateInstanceRequest{Instance: instance})))
	s.want(
		codes.NotFound,
		"an unknown instance",
		failure(s.UpdateInstance(s.ctx, &runtimev1.UpdateInstanceRequest{Id: unknown, Settings: on})),
	)
	s.want(
		codes.NotFound,
		"an unknown disk",
		failure(s.AttachDisk(s.ctx, &runtimev1.AttachDiskRequest{
			InstanceId: instance.GetId(),
			Disk:       &runtimev1.Disk{Id: unknown, Serial: "a"},
		})),
	)
	s.want(
		codes.InvalidArgument,
		"a path for an id",
		failure(s.EnsureDisk(s.ctx, &runtimev1.EnsureDiskRequest{Id: "../escape", SizeBytes: 1 << 20})),
	)
	s.want(
		codes.InvalidArgument,
		"options in a serial",
		failure(s.AttachDisk(s.ctx, &runtimev1.AttachDiskRequest{
			InstanceId: instance.GetId(),
			Disk:       &runtimev1.Disk{Id: unknown, Serial: "a,b=c"},
		})),
	)
	s.done(s.DeleteInstance(s.ctx, &runtimev1.DeleteInstanceRequest{Id: unknown}))
	s.done(s.DetachDisk(s.ctx, &runtimev1.DetachRequest{InstanceId: instance.GetId(), Device: unknown}))

	s.done(s.UpdateInstance(s.ctx, &runtimev1.UpdateInstanceRequest{Id: instance.GetId(), Settings: on}))
	s.await(
		instance.GetId(),
		"to report its missing image",
		func(is *runtimev1.InstanceStatus) bool { return is.GetProblem().GetMessage() != "" },
	)
}

func disks(s suite) {
	const size = 1 << 20
	disk := s.disk(size)
	write := func(content []byte, finish bool) error {
		stream, err := s.open(runtimev1.Target_KIND_DISK_WRITE, disk.GetId())
		if err != nil {
			return err
		}
		defer stream.Close()
		_, _ = stream.Write(content)
		if !finish {
			return nil
		}
		_ = stream.CloseWrite()
		return stream.Wait()
	}
	s.want(codes.OK, "writing", write([]byte("kept"), true))
	if write(make([]byte, size+1), true) == nil {
		s.Error("it took more than its size")
	}
	s.want(codes.OK, "starting to write", write([]byte("abandoned"), false))
	s.eventually(func() error {
		return failure(s.EnsureDisk(s.ctx, &runtimev1.EnsureDiskRequest{Id: disk.GetId(), SizeBytes: 2 * size}))
	})
	s.done(s.EnsureDisk(s.ctx, &runtimev1.EnsureDiskRequest{Id: disk.GetId(), SizeBytes: size}))
	got := s.read(runtimev1.Target_KIND_DISK_READ, disk.GetId())
	if !bytes.Equal(got, append([]byte("kept"), make([]byte, 2*size-4)...)) {
		s.Errorf("it has %d bytes that begin %.16q", len(got), got)
	}

	s.eventually(func() error {
		return failure(s.EnsureDisk(s.ctx, &runtimev1.EnsureDiskRequest{Id: disk.GetId(), SizeBytes: 3 * size}))
	})
	s.create(s.Image, nil, disk)
	s.want(
		codes.FailedPrecondition,
		"a second holder",
		failure(s.AttachDisk(s.ctx, &runtimev1.AttachDiskRequest{InstanceId: s.create(s.Image, nil).GetId(), Disk: disk})),
	)
	s.want(
		codes.FailedPrecondition,
		"deleting a disk that is held",
		failure(s.DeleteDisk(s.ctx, &runtimev1.DeleteDiskRequest{Id: disk.GetId()})),
	)
}

func life(s suite) {
	disk := s.disk(1 << 20)
	id := s.create(s.Image, nil).GetId()
	power := func(power runtimev1.Power, bootToken string) {
		s.done(s.UpdateInstance(s.ctx, &runtimev1.UpdateInstanceRequest{Id: id, Settings: s.settings(power, bootToken)}))
	}
	has := func(device string, want bool) {
		s.Helper()
		s.await(id, fmt.Sprintf("with %s: %t", device, want), func(is *runtimev1.InstanceStatus) bool {
			return slices.Contains(is.GetDevices(), device) == want
		})
	}
	power(runtimev1.Power_POWER_ON, "")
	s.awaitGreeting(id)
	if len(s.read(runtimev1.Target_KIND_LOG, id)) == 0 {
		s.Error("its log is empty")
	}
	second := &runtimev1.NetworkInterface{Address: "10.9.1.2/24", Network: &runtimev1.Network{Id: newID()}}
	s.done(s.AttachNetworkInterface(s.ctx, &runtimev1.AttachNetworkInterfaceRequest{InstanceId: id, NetworkInterface: second}))
	has(second.DeviceID(), true)

	power(runtimev1.Power_POWER_HIBERNATE, "")
	s.await(id, "saved", func(is *runtimev1.InstanceStatus) bool {
		return is.GetState() == runtimev1.State_STATE_HIBERNATED && is.GetSavedBytes() > 0
	})
	s.done(s.AttachDisk(s.ctx, &runtimev1.AttachDiskRequest{InstanceId: id, Disk: disk}))
	s.done(s.DetachNetworkInterface(s.ctx, &runtimev1.DetachRequest{InstanceId: id, Device: second.DeviceID()}))
	has(second.DeviceID(), true)
	power(runtimev1.Power_POWER_ON, "")
	s.awaitGreeting(id)
	has(disk.GetId(), true)
	has(second.DeviceID(), false)
	s.await(id, "restored", func(is *runtimev1.InstanceStatus) bool { return is.GetMemoryLost() == "" && is.GetSavedBytes() == 0 })
	_, err := s.open(runtimev1.Target_KIND_DISK_READ, disk.GetId())
	s.want(codes.FailedPrecondition, "reading a guest's disk", err)

	power(runtimev1.Power_POWER_ON, "again")
	s.await(id, "booted again", func(is *runtimev1.InstanceStatus) bool { return is.GetBootToken() == "again" })
	s.awaitGreeting(id)
	power(runtimev1.Power_POWER_OFF, "again")
	s.awaitState(id, runtimev1.State_STATE_STOPPED)
}
