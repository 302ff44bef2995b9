//go:build linux

// Package worker is the program that makes a virtual machine a node of a hosted cluster.
package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/pki"
)

const (
	runDir      = "/run/worker"
	certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	// joinTimeout is how long the kubelet has to get its certificate. It is shorter than a bootstrap token's lifetime.
	joinTimeout = 5 * time.Minute
	// podsTimeout is how long to wait for a restarted kubelet to learn of its pods again.
	podsTimeout = 30 * time.Second
	poll        = 250 * time.Millisecond
)

var apiAddress = fmt.Sprint(link.LocalAddress, ":", link.APIPort)

const (
	// PauseImage is the image of each pod's sandbox.
	PauseImage = "dormouse.invalid/pause:1"
	// PreloadedImages is an archive in the worker's root file system, which it imports at each start.
	PreloadedImages = "/etc/worker/images.tar"
	// PluginDir has the network plugins. It is where add-ons install theirs.
	PluginDir = "/opt/cni/bin"
)

type node struct {
	link.WorkerConfig
	link.Worker
	address netip.Addr
	mtu     int
	group   *process.Group
	// kubeletCert is the certificate of the running kubelet. It is nil until the kubelet is ready for requests.
	kubeletCert atomic.Pointer[pki.Pair]
}

// Run keeps the node's servers running until ctx ends. Their logs are in /var/log.
func Run(ctx context.Context) error {
	text, err := os.ReadFile(link.WorkerConfigPath)
	if err != nil {
		// Wait before failing, because the init process restarts this program at once.
		time.Sleep(time.Minute)
		return fmt.Errorf("%w; only a Devenv can use this image", err)
	}
	n := &node{group: process.NewGroup("/var/log", []string{"PATH=/bin:/sbin"})}
	defer n.group.Stop()
	if err := json.Unmarshal(text, &n.WorkerConfig); err != nil || n.FormatVersion != link.FormatVersion {
		return errors.Join(
			fmt.Errorf("%s is not of format version %d; build the worker image again", link.WorkerConfigPath, link.FormatVersion),
			err,
		)
	}
	if err := n.configure(ctx); err != nil {
		return err
	}
	outer, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", link.Port))
	if err != nil {
		return err
	}
	inner, err := new(net.ListenConfig).Listen(ctx, "tcp", apiAddress)
	if err != nil {
		return err
	}
	n.DialKubelet = n.dialKubelet
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return n.Serve(ctx, outer, n.WorkerConfig) })
	tasks.Go(func() error { return pipe.Forward(ctx, inner, n.DialAPI) })
	tasks.Go(func() error { return n.group.Wait(ctx) })
	tasks.Go(func() error {
		if err := n.startContainerd(ctx); err != nil {
			return err
		}
		for ctx.Err() == nil {
			if err := n.runKubelet(ctx); err != nil {
				slog.Warn("joining failed", "error", err)
				time.Sleep(time.Second)
			}
		}
		return ctx.Err()
	})
	return tasks.Wait()
}

func run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, "/bin/"+program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}

func (n *node) start(program string, args ...string) *process.Server {
	return n.group.Start(program, "/bin/"+program, args...)
}

func (n *node) startContainerd(ctx context.Context) error {
	n.start("containerd", "--config", runDir+"/containerd.toml")
	return n.group.Await(ctx, "containerd", func(ctx context.Context) error {
		if _, err := os.Stat("/run/containerd/containerd.sock"); err != nil {
			return err
		}
		return run(ctx, "ctr", "--namespace", "k8s.io", "images", "import", PreloadedImages)
	})
}
