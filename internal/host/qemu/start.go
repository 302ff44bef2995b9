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
	"time"

	"github.com/google/uuid"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/images"
)

// errExited marks a QEMU that started and then exited, as opposed to an error of the host, such as a full disk.
var errExited = errors.New("QEMU ended")

// start restores the guest if it is hibernated, and otherwise boots it.
func (m *machine) start(ctx context.Context, want *runtimev1.Instance) error {
	if err := m.prepare(ctx, want); err != nil {
		return err
	}
	if m.saved != nil {
		return m.wake(want)
	}
	settings := want.GetSettings()
	m.boot = &boot{
		Machine:     machineType,
		Accelerator: m.accelerator,
		CPUs:        settings.GetCpus(),
		MemoryBytes: settings.GetMemoryBytes(),
		Token:       settings.GetBootToken(),
		MemoryLost:  m.memoryLost,
		Devices:     bootDevices(want, m.hasFile(imageDir)),
		Silent:      true,
		Generation:  uuid.NewString(),
		// Boot loaders that find no screen may reset for ever.
		VGA: !m.hasFile(imageDir + "/" + images.Kernel),
	}
	// Report the devices now, so that its disks count as in use from here on.
	m.updateStatus(runtimev1.State_STATE_STARTING)
	err := store(m.dir, bootFile, m.boot)
	if err == nil {
		err = m.launch(want, nil)
	}
	if err == nil {
		err = m.recordCPU()
	}
	if err == nil {
		err = m.process.run("cont", nil)
	}
	if err != nil {
		m.terminate()
		return problem{"StartFailed", fmt.Errorf("its guest could not be started: %w; check its image, and its host's memory", err)}
	}
	m.memoryLost = ""
	return nil
}

// bootDevices assigns slots to the desired devices. An instance without a root disk boots from the disk that its settings
// name, or else from its first.
func bootDevices(want *runtimev1.Instance, hasRoot bool) []device {
	devices := devicesOf(want)
	for i := range devices {
		devices[i].Slot = firstSlot + i
	}
	if len(devices) > 0 && !hasRoot {
		named := slices.IndexFunc(devices, func(d device) bool { return d.ID == want.GetSettings().GetBootDisk() })
		first := &devices[max(0, named)]
		first.Boots = first.Serial != ""
	}
	return devices
}

// launch starts QEMU as m.boot describes, with the guest paused. If memory is not nil, QEMU loads the saved state from
// that pipe.
func (m *machine) launch(want *runtimev1.Instance, memory *os.File) (err error) {
	folder, err := os.Open(m.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	var inherited extraFiles
	closeInherited := func() {
		for _, file := range inherited {
			_ = file.Close()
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
	// Close this process's copies of the sockets, so that connecting fails instead of hanging if QEMU exits.
	closeInherited()
	if err := m.connect(folder); err != nil {
		return m.explainExit(err)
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
	m.process, err = watchProcess(cmd.Process.Pid, m.enqueue)
	if err != nil {
		_ = cmd.Process.Kill()
	}
	go cmd.Wait() //nolint:errcheck // This only reaps it.
	if err == nil {
		if err := protectFromOOM(cmd.Process.Pid); err != nil {
			slog.Warn("a guest may be the first to be killed when its host is short of memory", "id", m.id, "error", err)
		}
	}
	if err == nil && m.CgroupRoot != "" {
		// Moving a process takes the kernel a while, and a client may be waiting for the wake.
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
		m.process.guestAgent, err = new(net.Dialer).DialContext(m.lifetime, "unix", shortPath(folder, guestAgentSocket))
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

// explainExit returns errExited with QEMU's last output if QEMU exits within a second, since that then caused err.
// Otherwise it returns err.
func (m *machine) explainExit(err error) error {
	select {
	case <-m.process.exited:
		return fmt.Errorf("%w: %s", errExited, cmp.Or(logTail(m.path(qemuLog)), "it gave no reason"))
	case <-time.After(time.Second):
		return err
	}
}
