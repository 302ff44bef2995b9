//go:build linux

package qemu

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
)

// formatVersion is the version of every record's format. Fields may be added without changing it.
// Version 2 added layers and the file ram, without which an older runtime would start a guest. Version 1 is a part of it.
const formatVersion = 2

// The files of an instance's folder.
const (
	desiredFile, bootFile, savedFile = "instance.json", "boot.json", "memory.json"
	memoryFile, rootFile, imageDir   = "memory", "root", "image"
	seedFile, ignitionFile           = "seed", "ignition"
	consoleLog, consoleIn            = "console.log", "console.in"
	qemuLog, monitorSocket           = "qemu.log", "monitor"
	guestAgentSocket, shellPipe      = "guest-agent", "shell"
	ramFile, layersDir, efiFile      = "ram", "layers", "efivars"
	incomingDir, restoreFile         = "incoming", "restore.json"
	renewalFile, snapshotFile        = "renewal", "snapshot.json"
)

// desired is the state that the agent has asked for. It is stored in instance.json.
type desired struct {
	UID      uint32       `json:"uid"`
	Deleting bool         `json:"deleting,omitempty"`
	Instance wireInstance `json:"instance"`
	// Restored is the sequence of the latest restore that has been done.
	Restored int64 `json:"restored,omitempty"`
	// DockerConfig is kept until the image has been pulled.
	DockerConfig []byte `json:"dockerConfig,omitempty"`
}

// wireInstance encodes an Instance with protojson.
type wireInstance struct{ *runtimev1.Instance }

func (w wireInstance) MarshalJSON() ([]byte, error) { return protojson.Marshal(w.Instance) }

func (w *wireInstance) UnmarshalJSON(text []byte) error {
	w.Instance = &runtimev1.Instance{}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, w.Instance)
}

// boot is what a guest was started with, which must be the same again for its saved state to load. It is stored in
// boot.json.
type boot struct {
	Machine     string   `json:"machine"`
	Accelerator string   `json:"accelerator"`
	CPUs        int64    `json:"cpus"`
	MemoryBytes int64    `json:"memoryBytes"`
	Token       string   `json:"token,omitempty"`
	Devices     []device `json:"devices,omitempty"`
	MemoryLost  string   `json:"memoryLost,omitempty"`
	// Silent is true until the guest has shown activity. See checkActivity.
	Silent bool `json:"silent,omitempty"`
	// Generation is the id by whose change a guest's kernel learns that it has been restored or cloned. A guest that has none also
	// has no port for a shell.
	Generation string `json:"generation,omitempty"`
	VGA        bool   `json:"vga,omitempty"`
	// CPUFeatures are those that the guest has seen, and so may use at any time.
	CPUFeatures []string `json:"cpuFeatures,omitempty"`
	// IsUnrenewed is true while the guest of a clone still has the identity of the original.
	IsUnrenewed bool `json:"unrenewed,omitempty"`
}

// device is a disk or an interface in a PCI slot.
type device struct {
	ID   string `json:"id"`
	Slot int    `json:"slot"`
	// Serial is set for a disk, and Address and Network for an interface.
	Serial  string `json:"serial,omitempty"`
	Address string `json:"address,omitempty"`
	Network string `json:"network,omitempty"`
	// Boots marks the disk that the firmware starts from.
	Boots bool `json:"boots,omitempty"`
}

// saved describes a complete saved state. It is stored in memory.json.
type saved struct {
	// Bytes and CRC are those of the file memory.
	Bytes int64  `json:"bytes"`
	CRC   uint32 `json:"crc32c"`
	// RAM is nil if the guest's pages are in that file too.
	RAM *savedRAM `json:"ram,omitempty"`
	// QEMU is the version that saved it.
	QEMU string `json:"qemu,omitempty"`
	// HasShell is true if the guest listens for its host's commands.
	HasShell bool `json:"shell,omitempty"`
}

// savedRAM describes the file ram.
type savedRAM struct {
	StoredBytes int64 `json:"storedBytes"`
	// CRC is as ramfile.Checksum gives it.
	CRC uint32 `json:"crc32c"`
}

func (s *saved) storedBytes() int64 {
	if s.RAM == nil {
		return s.Bytes
	}
	return s.Bytes + s.RAM.StoredBytes
}

// snapshot is stored in snapshot.json.
type snapshot struct {
	TakenAt time.Time `json:"takenAt"`
}

// pendingRestore is stored in the folder incoming, as restore.json.
type pendingRestore struct {
	Sequence int64 `json:"sequence"`
	// MemoryLost says why the guest is to boot from the snapshot's disks.
	MemoryLost string `json:"memoryLost,omitempty"`
}

type record interface {
	desired | boot | saved | snapshot | pendingRestore
}

type envelope[Record record] struct {
	FormatVersion int     `json:"formatVersion"`
	Record        *Record `json:"record"`
}

func store[Record record](dir, name string, value *Record) error {
	text, err := json.Marshal(envelope[Record]{formatVersion, value})
	if err != nil {
		return err
	}
	return files.Write(filepath.Join(dir, name), 0o600, text)
}

func load[Record record](dir, name string) (*Record, error) {
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	var read envelope[Record]
	if err := json.Unmarshal(text, &read); err != nil || read.Record == nil {
		return nil, fmt.Errorf("%s is damaged", name)
	}
	if read.FormatVersion < 1 || read.FormatVersion > formatVersion {
		return nil, fmt.Errorf("%s has format version %d, and this runtime reads up to version %d", name, read.FormatVersion, formatVersion)
	}
	return read.Record, nil
}
