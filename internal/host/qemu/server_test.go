//go:build linux

package qemu

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

func TestAnInvalidInstanceIsRejected(t *testing.T) {
	withInterface := func(network, address string) func(*runtimev1.Instance) {
		return func(i *runtimev1.Instance) {
			i.NetworkInterfaces = []*runtimev1.NetworkInterface{{Address: address, Network: &runtimev1.Network{Id: network}}}
		}
	}
	for name, spoil := range map[string]func(*runtimev1.Instance){
		"an id with a path":       func(i *runtimev1.Instance) { i.Id = "../vm" },
		"an id with an option":    func(i *runtimev1.Instance) { i.Id = "vm,process=x" },
		"an id with a newline":    func(i *runtimev1.Instance) { i.Id = "vm\n" },
		"no CPU":                  func(i *runtimev1.Instance) { i.Settings.Cpus = 0 },
		"a disk with a path":      func(i *runtimev1.Instance) { i.Disks = []*runtimev1.Disk{{Id: "../lock", Serial: "a"}} },
		"a serial with an option": func(i *runtimev1.Instance) { i.Disks = []*runtimev1.Disk{{Id: "data", Serial: "a,b=c"}} },
		"a network with a path":   withInterface("../net", "10.0.0.2/24"),
		"an IPv6 address":         withInterface("net", "fd00::2/24"),
		"no room for a router":    withInterface("net", "10.0.0.2/31"),
	} {
		instance := &runtimev1.Instance{
			Id:       "vm",
			Settings: &runtimev1.Settings{Power: runtimev1.Power_POWER_OFF, Cpus: 1, MemoryBytes: 64 << 20},
		}
		spoil(instance)
		_, err := newRuntime(t).CreateInstance(t.Context(), &runtimev1.CreateInstanceRequest{Instance: instance})
		if status.Code(err) != codes.InvalidArgument {
			t.Errorf("%s: got %v, want InvalidArgument", name, err)
		}
	}
}

func TestADiskGrowsInSectorsAndNeverShrinks(t *testing.T) {
	r := newRuntime(t)
	_, err := r.EnsureDisk(t.Context(), &runtimev1.EnsureDiskRequest{Id: "data", SizeBytes: 1, MustExist: true})
	if status.Code(err) != codes.NotFound {
		t.Fatalf("a disk whose data is missing gives %v, want NotFound", err)
	}
	for _, step := range []struct{ ask, want int64 }{{1, 512}, {1025, 1536}, {512, 1536}} {
		_, err := r.EnsureDisk(t.Context(), &runtimev1.EnsureDiskRequest{Id: "data", SizeBytes: step.ask})
		must(t, err)
		info, err := os.Stat(r.diskPath("data"))
		must(t, err)
		if info.Size() != step.want {
			t.Errorf("after asking for %d bytes it has %d, want %d", step.ask, info.Size(), step.want)
		}
	}
}

func TestADiskHasOneUserAtATime(t *testing.T) {
	r := newRuntime(t)
	writeFile(t, r.diskPath("data"), rawDisk)
	first := addMachine(t, r, &runtimev1.Instance{Id: "first"})
	addMachine(t, r, &runtimev1.Instance{Id: "second"})
	attach := func(id string) error {
		_, err := r.AttachDisk(t.Context(), &runtimev1.AttachDiskRequest{InstanceId: id, Disk: &runtimev1.Disk{Id: "data", Serial: "a"}})
		return err
	}
	wantRefusal := func(action string, err error) {
		t.Helper()
		if status.Code(err) != codes.FailedPrecondition {
			t.Errorf("%s: got %v, want FailedPrecondition", action, err)
		}
	}
	must(t, attach("first"))
	wantRefusal("attaching it to another instance", attach("second"))
	_, err := r.DeleteDisk(t.Context(), &runtimev1.DeleteDiskRequest{Id: "data"})
	wantRefusal("deleting it", err)

	// The disk of a stopped instance can be exported, and its guest cannot get it meanwhile.
	_, _, end, err := r.beginTransfer("data")
	must(t, err)
	link := first.path(diskPrefix + "data")
	if err := r.linkDisk("data", link, first.uid); err == nil || first.hasFile(diskPrefix+"data") {
		t.Error("a guest got the disk during a transfer")
	}
	end()
	must(t, os.Link(r.diskPath("data"), link))
	_, _, _, err = r.beginTransfer("data")
	wantRefusal("exporting it from under a guest", err)
}

func TestAPendingChangeIsReportedAsATransition(t *testing.T) {
	for _, c := range []struct {
		saved *saved
		power runtimev1.Power
		want  runtimev1.State
	}{
		{nil, runtimev1.Power_POWER_OFF, runtimev1.State_STATE_STOPPED},
		{nil, runtimev1.Power_POWER_ON, runtimev1.State_STATE_STARTING},
		{&saved{}, runtimev1.Power_POWER_HIBERNATE, runtimev1.State_STATE_HIBERNATED},
		{&saved{}, runtimev1.Power_POWER_ON, runtimev1.State_STATE_STARTING},
		{&saved{}, runtimev1.Power_POWER_OFF, runtimev1.State_STATE_STOPPING},
	} {
		m := addMachine(t, newRuntime(t), &runtimev1.Instance{Id: "vm", Settings: &runtimev1.Settings{Power: c.power}})
		m.saved = c.saved
		m.updateStatus(0)
		if got := m.describe().GetStatus().GetState(); got != c.want {
			t.Errorf("with saved state %v and %s: got %s, want %s", c.saved != nil, c.power, got, c.want)
		}
	}
}

func TestOnlyADeletionGoesAheadWithoutBeingStored(t *testing.T) {
	m := addMachine(t, newRuntime(t), &runtimev1.Instance{Id: "vm"})
	must(t, os.Remove(m.dir))
	err := m.change(func(d *desired) { d.Instance.Settings = &runtimev1.Settings{Cpus: 4} })
	if err == nil || m.want().Instance.GetSettings() != nil {
		t.Errorf("a change that was not stored took effect, with the error %v", err)
	}
	must(t, m.change(func(d *desired) { d.Deleting = true }))
	if !m.want().Deleting || len(m.queued) == 0 {
		t.Error("the deletion did not reach the worker")
	}
}

func TestALongConsoleLogKeepsItsEnd(t *testing.T) {
	m := addMachine(t, newRuntime(t), &runtimev1.Instance{Id: "vm"})
	writeFile(t, m.path(consoleLog), strings.Repeat("x", maxLog)+"login:")
	m.trimLog()
	log, err := os.ReadFile(m.path(consoleLog))
	must(t, err)
	if len(log) != keptLog || !strings.HasSuffix(string(log), "login:") {
		t.Errorf("the log has %d bytes, want the last %d", len(log), keptLog)
	}
}
