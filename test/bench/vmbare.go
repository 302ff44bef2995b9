//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/hostnet"
	"dormouse.dev/dormouse/internal/host/qemu"
	"dormouse.dev/dormouse/test/internal/kit"
)

const bannerPoll = 5 * time.Millisecond

var bareInterface = &runtimev1.NetworkInterface{Address: "10.0.2.15/24", Network: &runtimev1.Network{Id: "bare"}}

// bareGuest is QEMU alone, with the guest of an Instance and only the devices that it needs.
type bareGuest struct {
	install  qemu.Install
	networks *hostnet.Networks
	args     []string
	process  *exec.Cmd
	monitor  io.Writer
}

func (b *vmBench) newBareGuest(ctx context.Context, like *v1alpha1.Instance) (*bareGuest, error) {
	install, findErr := qemu.Find(b.QEMU)
	networks, err := hostnet.New(hostnet.Options{Dir: b.Dir + ".bare"})
	if err := errors.Join(findErr, err); err != nil {
		return nil, err
	}
	root := b.Dir + ".root"
	create := exec.CommandContext(ctx, install.Img, "create", "-f", "qcow2", "-F", "raw", "-b", b.Image+"/disk", root, "1G")
	create.Env = install.Env
	_, createErr := kit.Output(create)
	cmdline, err := os.ReadFile(b.Image + "/cmdline")
	host := like.Status.Host
	return &bareGuest{install: install, networks: networks, args: []string{
		"-L", install.Firmware[0], "-nodefaults", "-display", "none", "-serial", "null", "-monitor", "stdio",
		"-accel", host.Accelerator, "-cpu", qemu.CPUModels[host.Accelerator], "-m", fmt.Sprint(host.Size.MemoryBytes >> 20),
		"-kernel", b.Image + "/kernel", "-initrd", b.Image + "/initrd", "-append", strings.TrimSpace(string(cmdline)),
		"-drive", "if=virtio,file=" + root,
		"-drive", "if=virtio,format=raw,readonly=on,file=" + filepath.Join(b.folderOf(like), "seed"),
		"-device", "virtio-rng-pci",
		"-netdev", "tap,id=net,fd=3", "-device", "virtio-net-pci,romfile=,netdev=net,mac=02:44:0a:00:02:0f",
	}}, errors.Join(createErr, err)
}

func (b *vmBench) folderOf(instance *v1alpha1.Instance) string {
	return filepath.Join(b.Dir, "instances", string(instance.Status.ID))
}

// start returns the seconds from the start of QEMU to the guest's banner. With saved, it restores that state in place of a boot.
func (g *bareGuest) start(ctx context.Context, saved *os.File) (float64, error) {
	useErr := g.networks.Use("bare", []*runtimev1.NetworkInterface{bareInterface})
	tap, err := g.networks.Tap(bareInterface)
	if err := errors.Join(useErr, err); err != nil {
		return 0, err
	}
	defer tap.Close()
	process := exec.CommandContext(ctx, g.install.System, g.args...)
	process.Env = g.install.Env
	process.ExtraFiles = []*os.File{tap}
	process.Stderr = os.Stderr
	if saved != nil {
		process.Args = append(process.Args, "-incoming", "fd:4")
		process.ExtraFiles = append(process.ExtraFiles, saved)
	}
	g.monitor, err = process.StdinPipe()
	started := time.Now()
	if err := errors.Join(err, process.Start()); err != nil {
		return 0, err
	}
	g.process = process
	for time.Since(started) < 5*time.Minute {
		attempt, cancel := context.WithTimeout(ctx, 2*bannerPoll)
		conn, err := g.networks.Dial(attempt, bareInterface, 22)
		cancel()
		if err == nil {
			err := kit.AwaitBanner(conn)
			return time.Since(started).Seconds(), err
		} else if attempt.Err() != context.DeadlineExceeded {
			time.Sleep(bannerPoll)
		}
	}
	return 0, errors.New("bare QEMU's guest did not answer")
}

// save writes the state of the running guest to path, and ends QEMU. The monitor reads no command while a migration is under way.
func (g *bareGuest) save(path string) error {
	_, err := fmt.Fprintf(g.monitor, "migrate_set_parameter max-bandwidth 100G\nmigrate \"exec:cat > %s\"\nquit\n", path)
	return errors.Join(err, g.process.Wait())
}

func (g *bareGuest) stop() {
	if g.process != nil {
		_ = g.process.Process.Kill()
		_ = g.process.Wait()
	}
	_ = g.networks.Use("bare", nil)
}
