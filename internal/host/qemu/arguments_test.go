//go:build linux

package qemu

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/hostnet"
)

// newRuntime returns a runtime in a temporary folder. It has no QEMU and no workers.
func newRuntime(t *testing.T) *Runtime {
	t.Helper()
	r := &Runtime{Options: Options{Dir: t.TempDir()}, machines: map[string]*machine{}, transfers: map[string]bool{}}
	var err error
	r.networks, err = hostnet.New(hostnet.Options{Dir: filepath.Join(r.Dir, "networks")})
	must(t, err)
	must(t, os.Mkdir(r.diskPath(""), 0o700))
	return r
}

// addMachine adds an instance that belongs to the test's own user, so that nothing needs root.
func addMachine(t *testing.T, r *Runtime, instance *runtimev1.Instance) *machine {
	t.Helper()
	m := r.add(instance.GetId(), &desired{UID: uint32(os.Getuid()), Instance: wireInstance{instance}})
	must(t, os.MkdirAll(m.dir, 0o700))
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

// argumentsFor returns QEMU's arguments for an instance whose folder has the given files.
func argumentsFor(t *testing.T, instance *runtimev1.Instance, contents map[string]string) []string {
	t.Helper()
	m := addMachine(t, newRuntime(t), instance)
	m.boot = &boot{Machine: machineType, Accelerator: "tcg", CPUs: 2, MemoryBytes: 512 << 20}
	for name, content := range contents {
		writeFile(t, m.path(name), content)
	}
	folder, err := os.Open(m.dir)
	must(t, err)
	defer folder.Close()
	var inherited extraFiles
	args, err := m.arguments(instance, folder, &inherited)
	must(t, err)
	for _, file := range inherited {
		must(t, file.Close())
	}
	if line := strings.Join(args, " "); strings.Contains(line, m.Dir) {
		t.Errorf("an argument has an absolute path, which QEMU's user cannot reach: %s", line)
	}
	return args
}

// valuesOf returns the argument after each occurrence of flag.
func valuesOf(args []string, flag string) (values []string) {
	for i := 1; i < len(args); i++ {
		if args[i-1] == flag {
			values = append(values, args[i])
		}
	}
	return values
}

var rawDisk = strings.Repeat("\x00", 512)

func TestArgumentsFollowTheBootRecord(t *testing.T) {
	// The settings have changed since the boot. A restore must still get the machine that was saved.
	instance := &runtimev1.Instance{Id: "vm", Settings: &runtimev1.Settings{Cpus: 8, MemoryBytes: 4 << 30}}
	args := argumentsFor(t, instance, nil)
	for flag, want := range map[string][]string{
		"-name":   {"vm"},
		"-smp":    {"2"},
		"-m":      {"512"},
		"-kernel": nil,
		"-fw_cfg": nil,
		"-chardev": {
			"pipe,id=console,path=console,logappend=on,logfile=console.log",
			"socket,server=on,wait=off,id=monitor,fd=3",
			"socket,server=on,wait=off,id=guest-agent,fd=4",
		},
	} {
		if diff := cmp.Diff(want, valuesOf(args, flag)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", flag, diff)
		}
	}
	if !slices.Contains(args, "-S") {
		t.Error("the guest does not start paused")
	}
}

func TestTheImageIsAReadOnlyBackingFileOfAKnownFormat(t *testing.T) {
	instance := &runtimev1.Instance{Id: "vm", Origin: &runtimev1.Origin{Image: "host:base"}}
	args := argumentsFor(t, instance, map[string]string{"image/disk": rawDisk})
	var root struct {
		Driver  string
		Backing struct {
			Driver   string
			ReadOnly bool `json:"read-only"`
			File     struct{ Filename string }
		}
	}
	must(t, json.Unmarshal([]byte(valuesOf(args, "-blockdev")[0]), &root))
	if root.Driver != "qcow2" || root.Backing.Driver != "raw" || !root.Backing.ReadOnly || root.Backing.File.Filename != "image/disk" {
		t.Errorf("the root disk is %+v", root)
	}
}

func TestUsersTextCannotAddAnOption(t *testing.T) {
	const text = `x,file=other" -drive file=other`
	instance := &runtimev1.Instance{
		Id:       "vm",
		Labels:   map[string]string{"label": text},
		Origin:   &runtimev1.Origin{Image: text, Hostname: text, SshKeys: []string{text}},
		Settings: &runtimev1.Settings{BootToken: text},
	}
	args := argumentsFor(t, instance, map[string]string{
		"image/disk": rawDisk, "image/kernel": "", "image/cmdline": text + "\n", ignitionFile: text,
	})
	// The image's kernel command line is the only text of a user's that is passed, as one whole argument.
	if diff := cmp.Diff([]string{text}, valuesOf(args, "-append")); diff != "" {
		t.Errorf("-append (-want +got):\n%s", diff)
	}
	if count := strings.Count(strings.Join(args, " "), "x,file=other"); count != 1 {
		t.Errorf("the text is in the arguments %d times: %q", count, args)
	}

	var options map[string]any
	must(t, json.Unmarshal([]byte(device{Slot: 10, Serial: text}.frontend().String()), &options))
	want := map[string]any{"id": "slot10", "addr": "a", "driver": "virtio-blk-pci", "drive": "slot10", "serial": text}
	if diff := cmp.Diff(want, options); diff != "" {
		t.Errorf("the options of a disk (-want +got):\n%s", diff)
	}
}

func TestQEMURunsUnprivilegedAndSandboxed(t *testing.T) {
	folder, err := os.Open(t.TempDir())
	must(t, err)
	defer folder.Close()
	cmd := Install{System: "/usr/bin/qemu"}.command(t.Context(), firstUID, folder, "tcg")
	if user := cmd.SysProcAttr.Credential; user.Uid != firstUID || user.Gid != firstUID || len(user.Groups) > 0 || user.NoSetGroups {
		t.Errorf("it runs as %+v", user)
	}
	// A nil Env would pass on the runtime's own environment.
	if cmd.Env == nil || len(cmd.Env) > 0 {
		t.Errorf("its environment is %#v, want an empty one", cmd.Env)
	}
	if diff := cmp.Diff([]string{"on,obsolete=deny,elevateprivileges=deny,spawn=deny"}, valuesOf(cmd.Args, "-sandbox")); diff != "" {
		t.Errorf("-sandbox (-want +got):\n%s", diff)
	}
}

func TestWhichDiskBoots(t *testing.T) {
	disks := []*runtimev1.Disk{{Id: "one", Serial: "a"}, {Id: "two", Serial: "b"}}
	nics := []*runtimev1.NetworkInterface{{Address: "10.0.0.2/24"}}
	for name, c := range map[string]struct {
		instance *runtimev1.Instance
		want     []string
	}{
		"the first by default":    {&runtimev1.Instance{Disks: disks}, []string{"one"}},
		"the one that is named":   {&runtimev1.Instance{Disks: disks, Settings: &runtimev1.Settings{BootDisk: "two"}}, []string{"two"}},
		"none if it has an image": {&runtimev1.Instance{Disks: disks, Origin: &runtimev1.Origin{Image: "host:base"}}, nil},
		"never an interface":      {&runtimev1.Instance{NetworkInterfaces: nics}, nil},
		"none without devices":    {&runtimev1.Instance{}, nil},
	} {
		var boots []string
		for i, d := range bootDevices(c.instance, c.instance.GetOrigin().GetImage() != "") {
			if d.Slot != firstSlot+i {
				t.Errorf("%s: device %d is in slot %d", name, i, d.Slot)
			}
			if d.Boots {
				boots = append(boots, d.ID)
			}
		}
		if diff := cmp.Diff(c.want, boots); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFreeSlot(t *testing.T) {
	var devices []device
	for slot := firstSlot; slot < slots; slot++ {
		devices = append(devices, device{Slot: slot})
	}
	if slot, ok := freeSlot(devices); ok {
		t.Errorf("a full bus has the free slot %d", slot)
	}
	if slot, ok := freeSlot(slices.Delete(devices, 3, 4)); !ok || slot != firstSlot+3 {
		t.Errorf("got slot %d, %v, want the one that was freed", slot, ok)
	}
}
