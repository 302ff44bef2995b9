//go:build linux

package devenvimage

import (
	"bytes"
	"context"
	"embed"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"dormouse.dev/dormouse/internal/host/worker"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// ShellImage is BusyBox. Every worker has it, so that a pod can be tried with no registry.
const ShellImage = "dormouse.invalid/busybox:1"

// WorkerPrograms are the programs that a worker runs, besides dormouse itself.
var WorkerPrograms = slices.Concat(servers, networkPlugins, []programs.Program{portMap, programs.Xtables})

var servers = []programs.Program{
	programs.Kubelet, programs.KubeProxy, programs.CoreDNS, programs.Containerd, programs.Shim, programs.Ctr, programs.Runc,
	programs.Nft,
	{Name: "resize2fs", Debian: "e2fsprogs"},
}

// WorkerModules are the parts of the kernel's tree that a worker can load.
var WorkerModules = []string{
	// For pods and Services.
	"net/netfilter",
	"net/ipv4/netfilter",
	"net/ipv6/netfilter",
	"fs/overlayfs",
	"drivers/net/veth",
	"lib/",
	"crypto/crc32c",
	// For the network plugins and VPNs that users install.
	"drivers/net/tun",
	"drivers/net/dummy",
	"drivers/net/vxlan",
	"net/bridge",
	"net/802",
	"net/llc",
	"net/ipv4/udp_tunnel",
	"net/ipv6/ip6_udp_tunnel",
	"net/ipv4/ipip",
	"net/ipv4/ip_tunnel",
	"net/ipv4/tunnel4",
	// For their storage drivers.
	"fs/fuse",
	"fs/nfs/",
	"fs/nfs_common",
	"fs/lockd",
	"fs/fscache",
	"fs/netfs",
	"net/sunrpc",
	"net/dns_resolver",
}

//go:embed root
var rootFiles embed.FS

// AddWorker adds the programs, files and images that turn the small guest image into a worker. busybox is the path of a
// statically linked BusyBox.
func AddWorker(ctx context.Context, root *image.Builder, set *programs.Set, busybox string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := root.AddProgram(ctx, "/bin/dormouse", self); err != nil {
		return err
	}
	if err := root.AddFile(image.Authorities, image.Authorities); err != nil {
		return err
	}
	for _, program := range servers {
		if err := root.AddProgram(ctx, "/bin/"+program.Name, set.Path(program)); err != nil {
			return err
		}
	}
	if err := addNetworkPlugins(ctx, root, set); err != nil {
		return err
	}
	err = fs.WalkDir(rootFiles, ".", func(path string, _ fs.DirEntry, _ error) error {
		if content, err := rootFiles.ReadFile(path); err == nil {
			root.AddBytes(strings.TrimPrefix(path, "root"), content)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return addPreloadedImages(ctx, root, busybox)
}

// addPreloadedImages adds an archive of the pause and BusyBox images, so that a worker needs no registry for them.
func addPreloadedImages(ctx context.Context, root *image.Builder, busybox string) error {
	shell := image.Builder{Entrypoint: []string{"/bin/sh"}}
	if err := shell.AddProgram(ctx, "/bin/sh", busybox); err != nil {
		return err
	}
	shellImage, err := shell.Build()
	if err != nil {
		return err
	}
	pause, err := image.Pause("amd64")
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	err = image.Save(&archive, image.Named{
		name.MustParseReference(worker.PauseImage).(name.Tag): pause,
		name.MustParseReference(ShellImage).(name.Tag):        shellImage,
	})
	root.AddBytes(worker.PreloadedImages, archive.Bytes())
	return err
}
