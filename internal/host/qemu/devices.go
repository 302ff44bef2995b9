//go:build linux

package qemu

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/hostnet"
)

const (
	// The slots below firstSlot are the chipset's, and those of the devices that every guest has.
	firstSlot, slots = 8, 32
	// unplugRecheck is the wait for a guest that has been asked to give a device up.
	unplugRecheck = 250 * time.Millisecond
	diskPrefix    = "disk-"
)

// devicesOf returns the devices that are wanted, with no slots yet.
func devicesOf(want *runtimev1.Instance) (devices []device) {
	for _, disk := range want.GetDisks() {
		devices = append(devices, device{ID: disk.GetId(), Serial: disk.GetSerial()})
	}
	for _, nic := range want.GetNetworkInterfaces() {
		devices = append(devices, device{ID: nic.DeviceID(), Address: nic.GetAddress(), Network: nic.GetNetwork().GetId()})
	}
	return devices
}

func (d device) name() string { return "slot" + strconv.Itoa(d.Slot) }

func (d device) in(devices []device) bool {
	return slices.ContainsFunc(devices, func(other device) bool { return other.ID == d.ID && other.Serial == d.Serial })
}

func (d device) nic() *runtimev1.NetworkInterface {
	return &runtimev1.NetworkInterface{Address: d.Address, Network: &runtimev1.Network{Id: d.Network}}
}

func blockNode(name, driver, file string) object {
	return object{
		"node-name": name,
		"driver":    driver,
		"discard":   "unmap",
		"file":      object{"driver": "file", "filename": file, "discard": "unmap"},
	}
}

func (d device) blockNode() object        { return blockNode(d.name(), "raw", diskPrefix+d.ID) }
func (d device) netNode(fd string) object { return object{"id": d.name(), "type": "tap", "fd": fd} }

func (d device) frontend() object {
	fields := object{"id": d.name(), "addr": fmt.Sprintf("%x", d.Slot)}
	if d.Serial == "" {
		fields["driver"] = "virtio-net-pci"
		fields["netdev"] = d.name()
		fields["romfile"] = ""
		fields["mac"] = hostnet.MAC(netip.MustParsePrefix(d.Address).Addr()).String()
		fields["host_mtu"] = hostnet.MTU
		return fields
	}
	fields["driver"] = "virtio-blk-pci"
	fields["drive"] = d.name()
	fields["serial"] = d.Serial
	if d.Boots {
		fields["bootindex"] = 1
	}
	return fields
}

// openBackend returns an interface's tap. For a disk it returns nil, and puts that where only this instance's user can open it.
func (m *machine) openBackend(d device) (*os.File, error) {
	if d.Serial == "" {
		return m.networks.Tap(d.nic())
	}
	link := m.path(diskPrefix + d.ID)
	_ = os.Remove(link)
	return nil, m.lend(d.ID, link, m.uid)
}

// unlinkDisks takes back the disks that the guest no longer has.
func (m *machine) unlinkDisks() {
	links, _ := filepath.Glob(m.path(diskPrefix + "*"))
	for _, link := range links {
		if m.boot == nil || !slices.ContainsFunc(m.boot.Devices, func(d device) bool { return diskPrefix+d.ID == filepath.Base(link) }) {
			_ = os.Chown(link, 0, 0)
			_ = os.Remove(link)
		}
	}
}

// useNetworks keeps the Network of each interface that the guest has, as it is now wanted.
func (m *machine) useNetworks(want *runtimev1.Instance) error {
	var used []*runtimev1.NetworkInterface
	for _, d := range m.boot.Devices {
		if d.Serial != "" {
			continue
		}
		nic := d.nic()
		at := slices.IndexFunc(want.GetNetworkInterfaces(), func(n *runtimev1.NetworkInterface) bool { return n.DeviceID() == d.ID })
		if at >= 0 {
			nic = want.GetNetworkInterfaces()[at]
		}
		used = append(used, nic)
	}
	if err := m.networks.Use(m.id, used); err != nil {
		return problem{"NetworkError", err}
	}
	return nil
}

// tend makes a running guest's devices those that are wanted. Each is recorded before it
// is added and until it has gone, so after a crash QEMU's own list settles any doubt.
func (m *machine) tend(want *runtimev1.Instance) (wait time.Duration, err error) {
	// QEMU pauses a guest whose host has no room for a write, and a crash of ours can leave one paused too.
	if status, err := m.process.status(); err != nil {
		return 0, err
	} else if status != "running" {
		if err := m.resume(); err != nil {
			return 0, err
		}
	}
	if err := m.dropUnplugged(); err != nil {
		return 0, err
	}
	wait = tendEvery
	wanted := devicesOf(want)
	for _, d := range m.boot.Devices {
		if !d.in(wanted) {
			// It fails while an earlier request stands.
			_, wait = m.process.run("device_del", object{"id": d.name()}), unplugRecheck
		} else if d.Serial != "" {
			err = errors.Join(err, m.showGrowth(d))
		}
	}
	for _, d := range wanted {
		if !slices.ContainsFunc(m.boot.Devices, func(have device) bool {
			return have.ID == d.ID || d.Serial != "" && have.Serial == d.Serial
		}) {
			err = errors.Join(err, m.plug(want, d))
		}
	}
	if m.boot.Silent {
		err = errors.Join(err, m.listenForLife(want))
		wait = min(wait, lifeRecheck)
	}
	return wait, errors.Join(err, m.useNetworks(want))
}

func (m *machine) dropUnplugged() error {
	type child struct{ Name string }
	present, err := query[[]child](m.process.monitor, "qom-list", object{"path": "/machine/peripheral"}, nil)
	if err != nil {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(m.boot.Devices), func(d device) bool {
		if slices.Contains(present, child{d.name()}) {
			return false
		}
		if d.Serial == "" {
			_ = m.process.run("netdev_del", object{"id": d.name()})
			return true
		}
		// QEMU lets go of a disk a moment after the device has left its list.
		err := m.process.run("blockdev-del", object{"node-name": d.name()})
		return err == nil || strings.Contains(err.Error(), "Failed to find node")
	})
	if len(kept) == len(m.boot.Devices) {
		return nil
	}
	m.boot.Devices = kept
	m.unlinkDisks()
	return store(m.dir, bootFile, m.boot)
}

func (m *machine) plug(want *runtimev1.Instance, d device) error {
	for d.Slot = firstSlot; slices.ContainsFunc(m.boot.Devices, func(other device) bool { return other.Slot == d.Slot }); {
		d.Slot++
		if d.Slot == slots {
			return errors.New("its guest has not given up the devices that were removed, so there is no slot for another; restart it")
		}
	}
	m.boot.Devices = append(m.boot.Devices, d)
	if err := errors.Join(store(m.dir, bootFile, m.boot), m.useNetworks(want)); err != nil {
		return errors.Join(err, m.dropUnplugged())
	}
	tap, err := m.openBackend(d)
	if err == nil && tap == nil {
		err = m.process.run("blockdev-add", d.blockNode())
	} else if err == nil {
		err = errors.Join(m.process.give(d.name(), tap), tap.Close(), m.process.run("netdev_add", d.netNode(d.name())))
	}
	if err == nil {
		err = m.process.run("device_add", d.frontend())
	}
	if err != nil {
		return errors.Join(err, m.dropUnplugged())
	}
	return nil
}

// showGrowth tells the guest of a disk that has become larger. It is also told once after each start, in case that grew meanwhile.
func (m *machine) showGrowth(d device) error {
	info, err := os.Stat(m.path(diskPrefix + d.ID))
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == m.diskSizes[d.ID] {
		return nil
	} else if err != nil {
		return err
	}
	m.diskSizes[d.ID] = info.Size()
	return m.process.run("block_resize", object{"node-name": d.name(), "size": info.Size()})
}
