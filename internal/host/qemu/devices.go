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
	// The PCI slots below firstSlot are used by the chipset and by the devices that every guest has.
	firstSlot, slots = 8, 32
	// unplugRecheck is how often to check whether a guest has released a device that it was asked to unplug.
	unplugRecheck = 250 * time.Millisecond
	// starvedRecheck is how often a guest that has been paused for lack of space tries again.
	starvedRecheck = 2 * time.Second
	diskPrefix     = "disk-"
)

// devicesOf returns the desired devices of an instance, without slots.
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

// openBackend prepares the host's side of a device. For a network interface, it returns a new tap. For a disk it
// returns nil, and links the disk into the instance's folder, where only this instance's user can open it.
func (m *machine) openBackend(d device) (*os.File, error) {
	if d.Serial == "" {
		return m.networks.Tap(d.nic())
	}
	link := m.path(diskPrefix + d.ID)
	_ = os.Remove(link)
	return nil, m.linkDisk(d.ID, link, m.uid)
}

// unlinkDisks removes the links to the disks that the guest no longer has, and gives those back to root.
func (m *machine) unlinkDisks() {
	links, _ := filepath.Glob(m.path(diskPrefix + "*"))
	for _, link := range links {
		if m.boot == nil || !slices.ContainsFunc(m.boot.Devices, func(d device) bool { return diskPrefix+d.ID == filepath.Base(link) }) {
			_ = os.Chown(link, 0, 0)
			_ = os.Remove(link)
		}
	}
}

// useNetworks sets up the Network of each interface that the guest has, with the settings that are now desired.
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

// syncRunning makes the devices of a running guest match the desired ones. A device is recorded in boot.json from
// before it is added until after it is removed, so after a crash, comparing with QEMU's list gives the true state.
func (m *machine) syncRunning(want *runtimev1.Instance) (wait time.Duration, err error) {
	// QEMU pauses a guest when the host has no space for a write. A crash of the runtime can leave it paused too.
	if err := m.ensureRunning(); err != nil {
		return 0, err
	}
	if err := m.dropUnplugged(); err != nil {
		return 0, err
	}
	// A failure of one device must not block the others.
	var errs []error
	wait = resyncInterval
	desiredDevices := devicesOf(want)
	if m.hasFile(rootFile) {
		errs = append(errs, m.resize(rootFile, rootFile, rootSize(want)))
	}
	for _, d := range m.boot.Devices {
		if !d.in(desiredDevices) {
			// Ignore the error: QEMU returns one while an earlier request is still pending.
			_ = m.process.run("device_del", object{"id": d.name()})
			wait = unplugRecheck
		} else if d.Serial != "" {
			errs = append(errs, m.syncDiskSize(d))
		}
	}
	for _, d := range desiredDevices {
		conflicts := func(have device) bool { return have.ID == d.ID || d.Serial != "" && have.Serial == d.Serial }
		if !slices.ContainsFunc(m.boot.Devices, conflicts) {
			errs = append(errs, m.plug(want, d))
		}
	}
	if m.isStarved {
		wait = min(wait, starvedRecheck)
	}
	if m.boot.Silent {
		errs = append(errs, m.checkActivity(want))
		wait = min(wait, activityRecheck)
	}
	errs = append(errs, m.useNetworks(want))
	return wait, errors.Join(errs...)
}

// ensureRunning resumes the guest if it is paused.
func (m *machine) ensureRunning() error {
	status, err := m.process.status()
	m.isStarved = status == "io-error"
	if err != nil || status == "running" {
		return err
	}
	return m.resume()
}

// dropUnplugged removes the backends and the records of the devices that QEMU no longer lists.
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
		// QEMU releases a disk a moment after its device has left the list. Keep the record until it has.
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

// freeSlot returns the lowest PCI slot that none of devices is in.
func freeSlot(devices []device) (slot int, ok bool) {
	for slot := firstSlot; slot < slots; slot++ {
		if !slices.ContainsFunc(devices, func(d device) bool { return d.Slot == slot }) {
			return slot, true
		}
	}
	return 0, false
}

// plug hot-plugs a device into a free slot. If that fails, it removes whatever it has added.
func (m *machine) plug(want *runtimev1.Instance, d device) error {
	slot, ok := freeSlot(m.boot.Devices)
	if !ok {
		return errors.New("its guest has not given up the devices that were removed, so there is no slot for another; restart it")
	}
	d.Slot = slot
	m.boot.Devices = append(m.boot.Devices, d)
	if err := m.addDevice(want, d); err != nil {
		return errors.Join(err, m.dropUnplugged())
	}
	return nil
}

func (m *machine) addDevice(want *runtimev1.Instance, d device) error {
	if err := store(m.dir, bootFile, m.boot); err != nil {
		return err
	}
	if err := m.useNetworks(want); err != nil {
		return err
	}
	if err := m.addBackend(d); err != nil {
		return err
	}
	return m.process.run("device_add", d.frontend())
}

func (m *machine) addBackend(d device) error {
	tap, err := m.openBackend(d)
	if err != nil {
		return err
	}
	if tap == nil {
		return m.process.run("blockdev-add", d.blockNode())
	}
	defer tap.Close()
	if err := m.process.sendFile(d.name(), tap); err != nil {
		return err
	}
	return m.process.run("netdev_add", d.netNode(d.name()))
}

// syncDiskSize tells the guest that a disk has grown. It also does so once after each start of QEMU or of the
// runtime, in case the disk grew in between.
func (m *machine) syncDiskSize(d device) error {
	info, err := os.Stat(m.path(diskPrefix + d.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return m.resize(d.ID, d.name(), info.Size())
}

// resize gives the disk with this id, which is QEMU's node, its size.
func (m *machine) resize(id, node string, size int64) error {
	if size == m.diskSizes[id] {
		return nil
	}
	if err := m.process.run("block_resize", object{"node-name": node, "size": size}); err != nil {
		return err
	}
	m.diskSizes[id] = size
	return nil
}
