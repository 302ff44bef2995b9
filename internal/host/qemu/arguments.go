//go:build linux

package qemu

import (
	"os"
	"strconv"
	"strings"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/images"
	"dormouse.dev/dormouse/internal/host/ramfile"
	"dormouse.dev/dormouse/internal/host/seed"
)

// extraFiles are the files that QEMU inherits.
type extraFiles []*os.File

// add appends file, and returns the descriptor number that it will have in QEMU.
func (i *extraFiles) add(file *os.File) string {
	*i = append(*i, file)
	return strconv.Itoa(2 + len(*i))
}

// arguments returns QEMU's arguments, and opens the sockets, taps and disks that they refer to. Every path of the
// instance's is relative to its folder, and has a name that the runtime chose.
func (m *machine) arguments(want *runtimev1.Instance, folder *os.File, inherited *extraFiles) ([]string, error) {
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
	args = append(args,
		"-mon", "mode=control,chardev="+monitorSocket,
		"-device", "virtserialport,name=org.qemu.guest_agent.0,chardev="+guestAgentSocket)

	if m.saved != nil && m.saved.RAM != nil {
		memory := object{"qom-type": "memory-backend-file", "id": ramfile.Block, "mem-path": ramFile, "size": m.boot.MemoryBytes}
		memory["share"] = false
		args = append(args, "-object", memory.String(), "-machine", "memory-backend="+ramfile.Block)
	}
	if m.boot.Generation != "" {
		if err := m.makeFIFOs(shellPipe+".in", shellPipe+".out"); err != nil {
			return nil, err
		}
		args = append(args,
			"-device", object{"driver": "vmgenid", "guid": m.boot.Generation}.String(),
			"-chardev", "pipe,id="+shellPipe+",path="+shellPipe,
			"-device", "virtserialport,name="+seed.ShellPort+",chardev="+shellPipe)
	}
	if m.boot.VGA {
		args = append(args, "-device", "VGA,addr=6")
	}
	if m.hasFile(efiFile) {
		code := blockNode("uefi", "raw", m.install.UEFICode)
		code["read-only"] = true
		args = append(args,
			"-blockdev", code.String(),
			"-blockdev", blockNode(efiFile, "raw", efiFile).String(),
			"-machine", "pflash0=uefi,pflash1="+efiFile)
	}
	if m.hasFile(imageDir) {
		root, err := m.rootNode()
		if err != nil {
			return nil, err
		}
		args = append(args, "-blockdev", root.String(), "-device", "virtio-blk-pci,addr=2,drive=root,serial=root,bootindex=1")
	}
	if kernel := imageDir + "/" + images.Kernel; m.hasFile(kernel) {
		cmdline, _ := os.ReadFile(m.path(imageDir + "/" + images.Cmdline))
		args = append(args, "-kernel", kernel, "-append", strings.TrimSpace(string(cmdline)))
		if m.hasFile(imageDir + "/" + images.Initrd) {
			args = append(args, "-initrd", imageDir+"/"+images.Initrd)
		}
	}
	volume := blockNode("seed", "raw", seedFile)
	volume["read-only"] = true
	args = append(args, "-blockdev", volume.String(), "-device", "virtio-blk-pci,addr=3,drive=seed,serial=cidata")
	if m.hasFile(ignitionFile) {
		args = append(args,
			"-fw_cfg", "name=opt/com.coreos/config,file="+ignitionFile,
			"-fw_cfg", "name=opt/org.flatcar-linux/config,file="+ignitionFile)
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
