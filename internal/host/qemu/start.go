//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/images"
)

// errExited marks a QEMU that ran and gave up, which a fault of the host's, such as a full disk, is not.
var errExited = errors.New("QEMU ended")

// start restores the guest or, if there is none or it cannot be, boots one.
func (m *machine) start(ctx context.Context, want *runtimev1.Instance) error {
	if m.saved != nil {
		return m.restore(want)
	}
	if err := m.prepare(ctx, want); err != nil {
		return err
	}
	settings := want.GetSettings()
	m.boot = &boot{
		Machine:     machineType,
		Accelerator: m.accelerator,
		CPUs:        settings.GetCpus(),
		MemoryBytes: settings.GetMemoryBytes(),
		Token:       settings.GetBootToken(),
		MemoryLost:  m.memoryLost,
	}
	m.boot.Silent = true
	devices := devicesOf(want)
	first := max(0, slices.IndexFunc(devices, func(d device) bool { return d.ID == settings.GetBootDisk() }))
	for i, d := range devices {
		d.Slot, d.Boots = firstSlot+i, i == first && d.Serial != "" && want.GetOrigin().GetImage() == ""
		m.boot.Devices = append(m.boot.Devices, d)
	}
	// From here on its disks count as in use.
	m.publish(runtimev1.State_STATE_STARTING)
	err := store(m.dir, bootFile, m.boot)
	if err == nil {
		err = m.launch(want, nil)
	}
	if err == nil {
		err = m.process.run("cont", nil)
	}
	if err != nil {
		m.end()
		return problem{"StartFailed", fmt.Errorf("its guest could not be started: %w; check its image, and its host's memory", err)}
	}
	m.memoryLost = ""
	return nil
}

// inheritance is the files that QEMU is started with.
type inheritance []*os.File

// add returns the descriptor that file will have.
func (i *inheritance) add(file *os.File) string {
	*i = append(*i, file)
	return strconv.Itoa(2 + len(*i))
}

// launch starts QEMU, paused, as m.boot says. It loads memory, unless that is nil.
func (m *machine) launch(want *runtimev1.Instance, memory *os.File) (err error) {
	folder, err := os.Open(m.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	var inherited inheritance
	closeInherited := func() {
		for _, file := range inherited {
			if file != memory {
				_ = file.Close()
			}
		}
	}
	defer closeInherited()
	args, err := m.arguments(want, folder, &inherited)
	if err != nil {
		return err
	}
	if memory != nil {
		args = append(args, "-incoming", "fd:"+inherited.add(memory))
	}
	log, err := os.Create(m.path(qemuLog))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := m.install.command(context.Background(), m.uid, folder, m.boot.Accelerator, args...)
	cmd.ExtraFiles = inherited
	cmd.Stdout = log
	cmd.Stderr = log
	if err := m.spawn(cmd); err != nil {
		return err
	}
	// With our copies of its sockets closed, its death ends any wait for them.
	closeInherited()
	if err := m.connect(folder); err != nil {
		return m.explain(err)
	}
	return nil
}

func (m *machine) spawn(cmd *exec.Cmd) (err error) {
	if err := cmd.Start(); err != nil {
		return err
	}
	m.started = time.Now()
	m.diskSizes = map[string]int64{}
	m.watchedSince = m.started
	m.process, err = watchProcess(cmd.Process.Pid, m.poke)
	if err != nil {
		_ = cmd.Process.Kill()
	}
	go cmd.Wait() //nolint:errcheck // This only reaps it.
	if err == nil && m.CgroupRoot != "" {
		// That takes the kernel a while, and a client may be waiting.
		go func() {
			if err := leaveCgroup(m.CgroupRoot, cmd.Process.Pid); err != nil {
				slog.Error("a guest could not leave the runtime's cgroup, and will end with it", "id", m.id, "error", err)
			}
		}()
	}
	return err
}

func (m *machine) connect(folder *os.File) (err error) {
	if m.process.guestAgent == nil {
		m.process.guestAgent, err = new(net.Dialer).DialContext(m.alive, "unix", shortPath(folder, guestAgentSocket))
		if err != nil {
			return err
		}
	}
	monitor, err := dialMonitor(shortPath(folder, monitorSocket))
	if err == nil {
		m.process.monitor = monitor
	}
	return err
}

// explain returns what QEMU said as it ended, if that is why err happened.
func (m *machine) explain(err error) error {
	select {
	case <-m.process.exited:
		return fmt.Errorf("%w: %s", errExited, cmp.Or(lastWords(m.path(qemuLog)), "it gave no reason"))
	case <-time.After(time.Second):
		return err
	}
}

// arguments names only files of the instance's own folder, and by names of ours.
func (m *machine) arguments(want *runtimev1.Instance, folder *os.File, inherited *inheritance) ([]string, error) {
	args := []string{
		"-name", m.id, "-S", "-only-migratable", "-machine", m.boot.Machine, "-cpu", CPUModels[m.boot.Accelerator],
		"-smp", strconv.FormatInt(m.boot.CPUs, 10), "-m", strconv.FormatInt(m.boot.MemoryBytes>>20, 10),
		"-chardev", "pipe,id=console,path=console,logappend=on,logfile=" + consoleLog, "-serial", "chardev:console",
		"-device", "virtio-serial-pci,addr=4", "-device", "virtio-rng-pci,addr=5",
	}
	for _, name := range []string{monitorSocket, guestAgentSocket} {
		socket, err := listenFor(folder, name)
		if err != nil {
			return nil, err
		}
		args = append(args, "-chardev", "socket,server=on,wait=off,id="+name+",fd="+inherited.add(socket))
	}
	args = append(
		args,
		"-mon",
		"mode=control,chardev="+monitorSocket,
		"-device",
		"virtserialport,name=org.qemu.guest_agent.0,chardev="+guestAgentSocket,
	)
	exists := func(name string) bool { _, err := os.Stat(m.path(name)); return err == nil }

	if want.GetOrigin().GetImage() != "" {
		format, err := images.FormatOf(m.path(imageDir))
		if err != nil {
			return nil, err
		}
		// The root disk records no backing file, and the image is told that it has none.
		base := blockNode("image", format.Driver, imageDir+"/"+images.Disk)
		root := blockNode("root", "qcow2", rootFile)
		base["read-only"], root["backing"] = true, base
		if format.Driver == "qcow2" {
			base["backing"] = nil
		}
		args = append(args, "-blockdev", root.String(), "-device", "virtio-blk-pci,addr=2,drive=root,serial=root,bootindex=1")
	}
	if kernel := imageDir + "/" + images.Kernel; exists(kernel) {
		cmdline, _ := os.ReadFile(m.path(imageDir + "/" + images.Cmdline))
		args = append(args, "-kernel", kernel, "-append", strings.TrimSpace(string(cmdline)))
		if exists(imageDir + "/" + images.Initrd) {
			args = append(args, "-initrd", imageDir+"/"+images.Initrd)
		}
	}
	seed := blockNode("seed", "raw", seedFile)
	seed["read-only"] = true
	args = append(args, "-blockdev", seed.String(), "-device", "virtio-blk-pci,addr=3,drive=seed,serial=cidata")
	if exists(ignitionFile) {
		args = append(
			args,
			"-fw_cfg",
			"name=opt/com.coreos/config,file="+ignitionFile,
			"-fw_cfg",
			"name=opt/org.flatcar-linux/config,file="+ignitionFile,
		)
	}

	if err := m.useNetworks(want); err != nil {
		return nil, err
	}
	for _, d := range m.boot.Devices {
		tap, err := m.openBackend(d)
		if err != nil {
			return nil, err
		}
		if tap == nil {
			args = append(args, "-blockdev", d.blockNode().String())
		} else {
			args = append(args, "-netdev", d.netNode(inherited.add(tap)).String())
		}
		args = append(args, "-device", d.frontend().String())
	}
	return args, nil
}
