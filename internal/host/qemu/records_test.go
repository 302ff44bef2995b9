//go:build linux

package qemu

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// These are spelled out, because a runtime must go on reading what earlier versions have written.
const (
	storedInstance = `{"formatVersion":1,"record":{"uid":1900000007,"instance":` +
		`{"id":"vm","settings":{"power":"POWER_HIBERNATE","cpus":"2"},"fieldOfALaterVersion":true}}}`
	storedBoot = `{"formatVersion":1,"record":{"machine":"pc-i440fx-7.2","accelerator":"kvm","cpus":2,"memoryBytes":1073741824,` +
		`"token":"t","devices":[{"id":"data","slot":8,"serial":"a","boots":true}]}}`
	storedMemory = `{"formatVersion":1,"record":{"bytes":9,"crc32c":3808858755}}`
)

func TestABootRecordIsWrittenAsItWasRead(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "boot.json"), storedBoot)
	record, err := load[boot](dir, bootFile)
	must(t, err)
	must(t, store(dir, "again.json", record))
	written, err := os.ReadFile(filepath.Join(dir, "again.json"))
	must(t, err)
	if diff := cmp.Diff(strings.Replace(storedBoot, `"formatVersion":1`, `"formatVersion":2`, 1), string(written)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRecordsThatCannotBeRead(t *testing.T) {
	for content, want := range map[string]string{
		storedBoot[:40]:                   "is damaged",
		`{"formatVersion":1}`:             "is damaged",
		`{"formatVersion":3,"record":{}}`: "has format version 3",
	} {
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, bootFile), content)
		if _, err := load[boot](dir, bootFile); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestTheChecksumOfSavedMemoryIsCRC32C(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, memoryFile), "123456789")
	writeFile(t, filepath.Join(dir, savedFile), storedMemory)
	recorded, err := load[saved](dir, savedFile)
	must(t, err)
	memory, err := os.Open(filepath.Join(dir, memoryFile))
	must(t, err)
	defer memory.Close()
	if size, crc, err := checksum(memory); err != nil || size != recorded.Bytes || crc != recorded.CRC {
		t.Errorf("got %d bytes with %d, %v, want %+v", size, crc, err, *recorded)
	}
}

func TestRecoveryWithoutAProcess(t *testing.T) {
	const hibernated, stopped = runtimev1.State_STATE_HIBERNATED, runtimev1.State_STATE_STOPPED
	for name, c := range map[string]struct {
		files      map[string]string
		state      runtimev1.State
		memoryLost string
	}{
		"never started":       {nil, stopped, ""},
		"hibernated":          {map[string]string{"boot.json": storedBoot, "memory.json": storedMemory, "memory": ""}, hibernated, ""},
		"the host restarted":  {map[string]string{"boot.json": storedBoot}, stopped, "while the runtime was away"},
		"killed while saving": {map[string]string{"boot.json": storedBoot, "memory": ""}, stopped, "while the runtime was away"},
		"a damaged record":    {map[string]string{"boot.json": storedBoot, "memory.json": "{", "memory": ""}, stopped, "is damaged"},
		"no boot record":      {map[string]string{"memory.json": storedMemory, "memory": ""}, stopped, "could not be restored"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRuntime(t)
			dir := filepath.Join(r.instancesDir(), "vm")
			writeFile(t, filepath.Join(dir, "instance.json"), storedInstance)
			for file, content := range c.files {
				writeFile(t, filepath.Join(dir, file), content)
			}
			must(t, r.recoverInstance("vm", nil))
			m := r.machines["vm"]
			if state := m.describe().GetStatus().GetState(); state != c.state || m.uid != 1900000007 {
				t.Errorf("it is %s with the user %d, want %s", state, m.uid, c.state)
			}
			if !strings.Contains(m.memoryLost, c.memoryLost) || (m.memoryLost == "") != (c.memoryLost == "") {
				t.Errorf("memoryLost is %q, want %q", m.memoryLost, c.memoryLost)
			}
			if kept := m.hasFile(memoryFile); kept != (c.state == hibernated) {
				t.Errorf("the memory file exists: %v", kept)
			}
		})
	}
}
