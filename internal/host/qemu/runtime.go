//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/host/files"
	"dormouse.dev/dormouse/internal/host/hostnet"
	"dormouse.dev/dormouse/internal/host/images"
	"dormouse.dev/dormouse/internal/version"
)

// firstUID is the user id of the first instance. It is above the ranges that systems assign to people and to
// containers.
const firstUID = 1_900_000_000

// DefaultDir is where a host keeps its machines.
const DefaultDir = "/var/lib/dormouse"

// Options are the runtime's flags.
type Options struct {
	Socket, Dir, QEMU string
	// Accelerator is auto, kvm or tcg.
	Accelerator string
	// CgroupRoot is where the host's cgroups are mounted. When empty, guests stay in the runtime's.
	CgroupRoot string
	// CPUs, MemoryBytes and StorageBytes are allocatable to all guests together. Zero derives a value from the host.
	CPUs, MemoryBytes, StorageBytes int64
	VXLANPort                       int
	Denied                          []netip.Prefix
}

// Runtime implements runtimev1.RuntimeServer.
type Runtime struct {
	runtimev1.UnimplementedRuntimeServer
	Options
	lifetime    context.Context
	install     Install
	accelerator string
	// whyEmulated is set if KVM was wanted, and does not work.
	whyEmulated string
	images      *images.Cache
	networks    *hostnet.Networks
	workers     sync.WaitGroup
	// takings are the snapshots that are being taken.
	takings singleflight.Group
	// featuresByAccelerator caches the answers of cpuFeatures.
	featuresByAccelerator sync.Map

	// mu must be locked before any machine's lock. It also guards which instance has which disk.
	mu       sync.Mutex
	machines map[string]*machine
	// transfers has the disks that are being exported or imported.
	transfers map[string]bool
	// snapshotUsers counts, for each snapshot, those who are writing or reading it.
	snapshotUsers map[string]int

	watchMu  sync.Mutex
	watchers map[*watcher]bool
}

// Run serves until ctx ends, and leaves the guests running, unless their host is shutting down.
func Run(ctx context.Context, options Options) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the runtime needs root, to make networks and to run each guest as a user of its own")
	}
	r := &Runtime{
		Options:       options,
		lifetime:      ctx,
		machines:      map[string]*machine{},
		transfers:     map[string]bool{},
		snapshotUsers: map[string]int{},
		watchers:      map[*watcher]bool{},
	}
	for _, dir := range []string{r.instancesDir(), r.diskPath(""), r.snapshotPath(""), filepath.Dir(r.Socket)} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	lock := flock.New(filepath.Join(r.Dir, "lock"))
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(fmt.Errorf("another runtime uses %s", r.Dir), err)
	}
	defer lock.Close()
	if err := r.open(ctx); err != nil {
		return err
	}
	_ = os.Remove(r.Socket)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", r.Socket)
	if err != nil {
		return err
	}
	if err := os.Chmod(r.Socket, 0o600); err != nil {
		return err
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(16 << 20))
	runtimev1.RegisterRuntimeServer(server, r)
	context.AfterFunc(ctx, server.Stop)
	slog.Info("serving", "socket", r.Socket, "accelerator", r.accelerator)
	err = server.Serve(listener)
	r.workers.Wait()
	if afterwards := context.WithoutCancel(ctx); isHostShuttingDown(afterwards) {
		slog.Info("the host is shutting down, so its guests are saved")
		r.saveAll(afterwards)
	}
	if err := r.networks.Close(); err != nil {
		slog.Warn("removing the rules of the VXLAN port failed", "error", err)
	}
	return err
}

func (r *Runtime) instancesDir() string      { return filepath.Join(r.Dir, "instances") }
func (r *Runtime) diskPath(id string) string { return filepath.Join(r.Dir, "disks", id) }

// open checks QEMU, recovers the instances of an earlier run, and starts their workers.
func (r *Runtime) open(ctx context.Context) (err error) {
	r.install, err = Find(r.QEMU)
	if err != nil {
		return err
	}
	r.accelerator = r.Accelerator
	if r.Accelerator == "auto" {
		var why error
		r.accelerator, why = r.install.chooseAccelerator(ctx, r.Dir)
		if why != nil {
			slog.Warn("guests will be emulated, which is much slower", "why", why)
			r.whyEmulated = why.Error()
		}
	}
	if err := r.install.probe(ctx, r.Dir, r.accelerator); err != nil {
		return err
	}
	r.images, err = images.NewCache(filepath.Join(r.Dir, "cache"), filepath.Join(r.Dir, "images"))
	if err != nil {
		return err
	}
	r.networks, err = hostnet.New(hostnet.Options{Dir: filepath.Join(r.Dir, "networks"), VXLANPort: r.VXLANPort, Denied: r.Denied})
	if err != nil {
		return err
	}
	for _, pattern := range []string{"instances/*", "instances/*/*", "instances/*/image/*", "disks/*", "snapshots/*"} {
		leftovers, _ := filepath.Glob(filepath.Join(r.Dir, pattern+files.StagedSuffix))
		for _, path := range leftovers {
			_ = os.RemoveAll(path)
		}
	}
	entries, err := os.ReadDir(r.instancesDir())
	if err != nil {
		return err
	}
	processes := findProcesses()
	for _, entry := range entries {
		// Fail instead of skipping the instance, since its disks and its user id could then be given to another.
		if err := r.recoverInstance(entry.Name(), processes); err != nil {
			return fmt.Errorf("reading %s: %w; use a newer runtime, or move that folder away",
				filepath.Join(r.instancesDir(), entry.Name()), err)
		}
	}
	if err := r.networks.Sweep(); err != nil {
		slog.Warn("removing an unused network failed", "error", err)
	}
	// The worker of an instance that is being deleted removes it from the map, so range over a copy.
	for _, m := range slices.Collect(maps.Values(r.machines)) {
		r.workers.Go(func() { m.work(ctx) })
	}
	go wait.UntilWithContext(ctx, func(context.Context) { r.images.Prune() }, time.Hour)
	return nil
}

// add registers an instance. The caller must have locked r.mu, unless no worker has been started yet.
func (r *Runtime) add(id string, want *desired) *machine {
	m := &machine{
		Runtime:   r,
		id:        id,
		dir:       filepath.Join(r.instancesDir(), id),
		uid:       want.UID,
		desired:   want,
		queued:    make(chan struct{}, 1),
		jobs:      make(chan func()),
		gone:      make(chan struct{}),
		clients:   map[net.Conn]bool{},
		diskSizes: map[string]int64{},
	}
	r.machines[id] = m
	m.updateStatus(0)
	return m
}

func (r *Runtime) forget(id string) {
	r.mu.Lock()
	delete(r.machines, id)
	r.mu.Unlock()
	r.notifyWatchers(id)
}

// Status implements runtimev1.RuntimeServer. By default, four virtual CPUs are allocatable for each real one, because
// few guests are busy. All memory is allocatable except for a tenth, or 1 GiB if that is more. So is all storage, except for a
// tenth for images, and room to save that memory, though at most a quarter.
func (r *Runtime) Status(context.Context, *runtimev1.StatusRequest) (*runtimev1.StatusResponse, error) {
	var host unix.Sysinfo_t
	var disk unix.Statfs_t
	if err := errors.Join(unix.Sysinfo(&host), unix.Statfs(r.Dir, &disk)); err != nil {
		return nil, err
	}
	capacity := &runtimev1.Resources{
		Cpus:         int64(runtime.NumCPU()),
		MemoryBytes:  int64(host.Totalram) * int64(host.Unit) >> 20 << 20,
		StorageBytes: int64(disk.Blocks) * disk.Bsize >> 20 << 20,
	}
	memory := cmp.Or(r.MemoryBytes, max(0, capacity.GetMemoryBytes()-max(capacity.GetMemoryBytes()/10, 1<<30))>>20<<20)
	storage := capacity.GetStorageBytes()
	return &runtimev1.StatusResponse{
		Name:        "qemu",
		Version:     version.String(),
		Accelerator: r.accelerator,
		WhyEmulated: r.whyEmulated,
		Capacity:    capacity,
		Allocatable: &runtimev1.Resources{
			Cpus:         cmp.Or(r.CPUs, 4*capacity.GetCpus()),
			MemoryBytes:  memory,
			StorageBytes: cmp.Or(r.StorageBytes, (storage-storage/10-min(memory, storage/4))>>20<<20),
		},
	}, nil
}
