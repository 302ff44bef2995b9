//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	busyRounds, cloneCount = 3, 10
	// busyGuest fills 2 GiB at its boot, with pages of which none can be compressed.
	busyGuest = `
{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: busy}, capabilities: {cpu: 1, memory: 4Gi}}
---
apiVersion: v1
kind: Secret
metadata: {name: busy}
stringData:
  user-data: |
    #!/bin/sh
    mount -t tmpfs -o size=3g full /tmp
    dd if=/dev/urandom of=/tmp/0 bs=1M count=64
    for part in $(seq 31); do cp /tmp/0 /tmp/$part; done
---
`
)

// restores compares wakes with bare QEMU's restores of the same guest: first an idle one, and then one that has filled its memory.
func (b *vmBench) restores(ctx context.Context) ([]figure, error) {
	idle, err := b.compareRestores(ctx, &b.model, vmWakes, false)
	if err != nil {
		return nil, err
	}
	spec := strings.Replace(guestSpec, "{name: bench}", "{name: busy}, userDataRef: {name: busy}", 1)
	if err := kit.ApplyYAML(ctx, b.Rack, "bench", busyGuest+kit.ObjectYAML("Instance", "busy", spec)); err != nil {
		return nil, err
	}
	busy := &v1alpha1.Instance{}
	busy.Namespace = "bench"
	busy.Name = "busy"
	if _, err := b.greet(ctx, busy.Name, time.Time{}); err != nil {
		return nil, err
	}
	full, err := b.compareRestores(ctx, busy, busyRounds, true)
	if err != nil {
		return nil, err
	}
	if saved := busy.Status.Host.SavedBytes; saved < 2<<30 {
		return nil, fmt.Errorf("the busy guest has only %d MiB in use", saved>>20)
	}
	log.Printf("seconds: idle wakes %.3f, bare QEMU's %.3f; busy wakes %.3f, bare QEMU's %.3f", idle[0], idle[1], full[0], full[1])
	return []figure{
		{"restore_ratio", median(idle[0]) / median(idle[1]), atMost(1.3)},
		{"restore_seconds", median(idle[0]), nil},
		{"bare_restore_seconds", median(idle[1]), nil},
		{"busy_wake_ratio", median(full[0]) / median(full[1]), atMost(0.33)},
		{"busy_wake_seconds", median(full[0]), nil},
		{"bare_busy_restore_seconds", median(full[1]), nil},
	}, b.Delete(ctx, busy)
}

// compareRestores leaves instance asleep. With isCold, neither side finds its saved state in the page cache.
func (b *vmBench) compareRestores(ctx context.Context, instance *v1alpha1.Instance, rounds int, isCold bool) (samples [2][]float64, _ error) {
	if err := b.hibernate(ctx, instance); err != nil {
		return samples, err
	}
	bare, err := b.newBareGuest(ctx, instance)
	if err != nil {
		return samples, err
	}
	defer bare.stop()
	if _, err := bare.start(ctx, nil); err != nil {
		return samples, err
	}
	time.Sleep(2 * time.Second)
	state := b.Dir + ".state"
	defer os.Remove(state)
	if err := bare.save(state); err != nil {
		return samples, err
	}
	ours := func() (float64, error) {
		if isCold {
			if err := evict(b.folderOf(instance)+"/ram", b.folderOf(instance)+"/memory"); err != nil {
				return 0, err
			}
		}
		took, err := b.greet(ctx, instance.Name, time.Time{})
		return took, errors.Join(err, b.hibernate(ctx, instance))
	}
	theirs := func() (float64, error) {
		if isCold {
			if err := evict(state); err != nil {
				return 0, err
			}
		}
		saved, err := os.Open(state)
		if err != nil {
			return 0, err
		}
		defer saved.Close()
		defer time.Sleep(time.Second)
		defer bare.stop()
		return bare.start(ctx, saved)
	}
	return alternate(rounds, ours, theirs, func(restore func() (float64, error)) (float64, error) { return restore() })
}

// evict removes files from the page cache.
func evict(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// clones makes clones of the model one after another, and then measures what each takes of its host.
func (b *vmBench) clones(ctx context.Context, bootSeconds float64) ([]figure, error) {
	if _, err := b.CLI(ctx, "vm", "snapshot", "-n", "bench", b.model.Name, "base"); err != nil {
		return nil, err
	}
	var seconds []float64
	for i := range cloneCount {
		name := fmt.Sprint("clone-", i)
		time.Sleep(2 * time.Second)
		started := time.Now()
		if _, err := b.CLI(ctx, "vm", "clone", "-n", "bench", b.model.Name+"/base", name, "--wait=false"); err != nil {
			return nil, err
		}
		took, err := b.greet(ctx, name, started)
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, took)
	}
	time.Sleep(10 * time.Second)
	var memory, disk float64
	for i := range cloneCount {
		var clone v1alpha1.Instance
		if err := b.Get(ctx, client.ObjectKey{Namespace: "bench", Name: fmt.Sprint("clone-", i)}, &clone); err != nil {
			return nil, err
		}
		if lost := clone.Status.Host.MemoryLost; lost != "" {
			return nil, errors.New("a clone has none of the memory: " + lost)
		}
		share, err := proportionalMiB(string(clone.Status.ID))
		if err != nil {
			return nil, err
		}
		memory += share / cloneCount
		disk += float64(unshared(b.folderOf(&clone))) / (1 << 20) / cloneCount
	}
	log.Printf("seconds: clones %.3f", seconds)
	return []figure{
		{"clone_ratio", median(seconds) / bootSeconds, atMost(0.25)},
		{"clone_seconds", median(seconds), nil},
		{"clone_mib", memory + disk, nil},
		{"clone_memory_mib", memory, nil},
		{"clone_disk_mib", disk, nil},
	}, nil
}

// proportionalMiB returns the memory of a guest's QEMU, in which each page is divided among the processes that share it.
func proportionalMiB(id string) (float64, error) {
	pid, err := kit.GuestProcess(id)
	if err != nil {
		return 0, err
	}
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

// unshared returns the space of the files in folder that are linked nowhere else.
func unshared(folder string) (size int64) {
	_ = filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			size += files.Stored(path)
		}
		return nil
	})
	return size
}
