//go:build linux

package vm

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/test/internal/kit"
)

var record = flag.String("record", "", "write a host's folder to testdata/stored/`NAME`.tar.gz")

// counterSector is a whole guest, so that its saved memory is small.
// It prints the next letter of the alphabet for each byte on its serial line.
var counterSector = append(append(make([]byte, 0, 512), []byte{
	0xb3, 'a', // mov bl, 'a'
	0xba, 0xfd, 0x03, // mov dx, LINE_STATUS
	0xf4,       // hlt
	0xec,       // in al, dx
	0xa8, 0x01, // test al, DATA_READY
	0x74, 0xfa, // jz to the hlt
	0xba, 0xf8, 0x03, // mov dx, DATA
	0xec,       // in al, dx
	0x88, 0xd8, // mov al, bl
	0xee,       // out dx, al
	0xfe, 0xc3, // inc bl
	0xeb, 0xec, // jmp to the mov dx, LINE_STATUS
}...), append(make([]byte, 488), 0x55, 0xaa)...)

// letter returns the guest's next one.
func (s space) letter(host *kit.Host, settings *runtimev1.Settings) string {
	s.power(host, settings, runtimev1.Power_POWER_ON, runtimev1.State_STATE_RUNNING)
	log := filepath.Join(host.Dir, "instances/stored/console.log")
	before, _ := os.ReadFile(log)
	console, err := runtimev1.OpenStream(s.Ctx, host.Client, &runtimev1.Target{Kind: runtimev1.Target_KIND_CONSOLE, Id: "stored"})
	s.Must(err)
	defer console.Close()
	_, err = console.Write([]byte{'?'})
	s.Must(err)
	var after []byte
	s.Eventually(func() (err error) {
		after, err = os.ReadFile(log)
		if len(after) == len(before) {
			return errors.Join(err, errors.New("the guest has not answered"))
		}
		return nil
	})
	return string(after[len(before):])
}

func (s space) power(host *kit.Host, settings *runtimev1.Settings, power runtimev1.Power, state runtimev1.State) {
	settings.Power = power
	_, err := host.Client.UpdateInstance(s.Ctx, &runtimev1.UpdateInstanceRequest{Id: "stored", Settings: settings})
	s.Must(err)
	s.Eventually(func() error {
		list, err := host.Client.ListInstances(s.Ctx, &runtimev1.ListInstancesRequest{Id: "stored"})
		s.Must(err)
		if list.GetInstances()[0].GetStatus().GetState() != state {
			return fmt.Errorf("it is %v", list)
		}
		return nil
	})
}

// Each archive is a host's folder as one release left it, with a guest that has said "a" and hibernated.
func TestAStoredMachineGoesOnWhereItWas(t *testing.T) {
	s := shared(t)
	settings := &runtimev1.Settings{Power: runtimev1.Power_POWER_ON, Cpus: 1, MemoryBytes: 64 << 20, ShutdownSeconds: 1}
	if *record != "" {
		s.recordHost(settings, filepath.Join("testdata/stored", *record+".tar.gz"))
	}
	archives, _ := filepath.Glob("testdata/stored/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("there is none")
	}
	count := len(archives)
	if !testing.Short() {
		archives = append(archives, archives...)
	}
	for i, archive := range archives {
		host := s.bareHost(fmt.Sprint(i))
		s.Text(kit.Output(exec.Command("tar", "--extract", "--numeric-owner", "--file", archive, "--directory", host.Dir)))
		if i < count {
			host.StartRuntime("--accelerator=tcg")
		} else {
			s.upgradeQEMU(host)
		}
		s.equal(archive+"'s next letter", s.letter(host, settings), "b")
		if data, err := os.ReadFile(filepath.Join(host.Dir, "disks/data")); !strings.HasPrefix(string(data), "kept") {
			t.Errorf("its Disk has lost its data: %v", err)
		}
		if exists(host.Dir, "snapshots/stored") {
			restoring := proto.CloneOf(settings)
			restoring.Restore = &runtimev1.Restore{SnapshotId: "stored", Sequence: 2, Disks: map[string]string{"data": "data"}}
			s.equal(archive+"'s letter after a restore", s.letter(host, restoring), "b")
		}
		_, err := host.Client.DeleteInstance(s.Ctx, &runtimev1.DeleteInstanceRequest{Id: "stored"})
		s.Must(err)
	}
}

func (s space) recordHost(settings *runtimev1.Settings, archive string) {
	host := s.bareHost("recorded")
	s.Must(errors.Join(
		os.Mkdir(host.Dir+"/images", 0o755),
		os.WriteFile(host.Dir+"/images/counter", append(counterSector, make([]byte, 1<<20-512)...), 0o644),
	))
	host.StartRuntime("--accelerator=tcg")
	_, err := host.Client.EnsureDisk(s.Ctx, &runtimev1.EnsureDiskRequest{Id: "data", SizeBytes: 1 << 20})
	s.Must(errors.Join(err, os.WriteFile(host.Dir+"/disks/data", append([]byte("kept"), make([]byte, 1<<20-4)...), 0o600)))
	_, err = host.Client.CreateInstance(s.Ctx, &runtimev1.CreateInstanceRequest{Instance: &runtimev1.Instance{
		Id: "stored", Origin: &runtimev1.Origin{Image: "host:counter", RootDiskBytes: 1 << 20, Hostname: "stored"}, Settings: settings,
		Disks:             []*runtimev1.Disk{{Id: "data", Serial: "oda"}},
		NetworkInterfaces: []*runtimev1.NetworkInterface{{Address: "10.0.2.15/24", Network: &runtimev1.Network{Id: "stored"}}},
	}})
	s.Must(err)
	s.power(host, settings, runtimev1.Power_POWER_ON, runtimev1.State_STATE_RUNNING)
	// The firmware would take the byte for a key.
	time.Sleep(3 * time.Second)
	s.equal("its first letter", s.letter(host, settings), "a")
	s.power(host, settings, runtimev1.Power_POWER_HIBERNATE, runtimev1.State_STATE_HIBERNATED)
	_, err = host.Client.CreateSnapshot(s.Ctx, &runtimev1.CreateSnapshotRequest{Id: "stored", InstanceId: "stored"})
	s.Must(err)
	host.Runtime.Stop()
	s.Text(kit.Output(exec.Command(
		"tar",
		"--create",
		"--sparse",
		"--gzip",
		"--numeric-owner",
		"--file",
		archive,
		"--directory",
		host.Dir,
		"instances",
		"disks",
		"snapshots",
	)))
}
