//go:build linux

package kit

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/packaging/guest"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/packaging/qemuimage"
)

const (
	// MachinesOn is the value that switches the family on.
	MachinesOn = "--set=families.machines=true"
	// RackAddress is the sandbox's own, on the network of its hosts.
	RackAddress = "172.31.0.1"
	// DeniedAddress is too, and hosts keep guests from it.
	DeniedAddress = "172.31.0.254"
)

// Nsenter runs a host's servers in its network.
var Nsenter = programs.Program{Name: "nsenter", Debian: "util-linux"}

// PrepareGuests fetches QEMU and builds the guest image, whose folder it returns. Call it before entering a sandbox too.
func PrepareGuests(ctx context.Context) (string, error) {
	if _, err := qemuimage.Bundle(ctx, os.Stderr); err != nil {
		return "", err
	}
	return guest.Build(ctx, os.Stderr)
}

// Rack is a network of hosts for a Plane in a whole sandbox. Each host is a network namespace with a real agent and runtime.
type Rack struct {
	*Plane
	// QEMU is where any user can run it, and Image is the guest's folder.
	QEMU, Image string

	dir    string
	bridge netlink.Link
	hosts  atomic.Uint32
}

func withMask(address string) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(24, 32)}}
}

// NewRack starts no host.
func NewRack(ctx context.Context, plane *Plane) (r *Rack, err error) {
	r = &Rack{
		Plane: plane,
		bridge: &netlink.Bridge{
			LinkAttrs: netlink.LinkAttrs{Name: "rack", Flags: net.FlagUp, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}},
		},
	}
	r.dir, err = os.MkdirTemp("/var/tmp", "dormouse-rack-")
	if err != nil {
		return nil, err
	}
	bundle, err := qemuimage.Bundle(ctx, os.Stderr)
	if err != nil {
		return nil, err
	}
	r.QEMU = filepath.Join(r.dir, "qemu/usr/bin/qemu-system-x86_64")
	r.Image, err = guest.Build(ctx, os.Stderr)
	return r, errors.Join(err, os.Chmod(r.dir, 0o755), bundle.Extract(filepath.Join(r.dir, "qemu")),
		netlink.LinkAdd(r.bridge), netlink.AddrAdd(r.bridge, withMask(RackAddress)), netlink.AddrAdd(r.bridge, withMask(DeniedAddress)))
}

// Stop also stops the Plane. The guests end with the sandbox.
func (r *Rack) Stop() {
	r.Plane.Stop()
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if at := strings.Fields(line)[1]; strings.HasPrefix(at, r.dir+"/") {
			_ = syscall.Unmount(at, syscall.MNT_DETACH)
		}
	}
	_ = os.RemoveAll(r.dir)
}

// Host is one Fleet.
type Host struct {
	*Rack
	Name, Dir, AgentKubeconfig string
	Address                    netip.Addr
	Network                    netns.Namespace
	Agent, Runtime             *process.Server
	Client                     runtimev1.RuntimeClient
	// OwnQEMU, if set, is used in place of the Rack's. FirstOnPath is a folder whose programs hide the machine's own.
	OwnQEMU, FirstOnPath string
}

// NewHost makes its network, its folder and its agent's account, and starts nothing.
func (r *Rack) NewHost(ctx context.Context, name string) (*Host, error) {
	number := byte(1 + r.hosts.Add(1))
	h := &Host{
		Rack:    r,
		Name:    name,
		Dir:     filepath.Join(r.dir, fmt.Sprint("host", number)),
		Address: netip.AddrFrom4([4]byte{172, 31, 0, number}),
	}
	h.Network = netns.Namespace(h.Dir + ".net")
	h.AgentKubeconfig = h.Dir + ".kubeconfig"
	printed, joinErr := r.CLI(ctx, "fleet", "join", name)
	kubeconfig, err := clientcmd.Load([]byte(printed))
	if err := errors.Join(joinErr, err); err != nil {
		return nil, err
	}
	if err := errors.Join(r.writeKubeconfig(kubeconfig, h.AgentKubeconfig), os.Mkdir(h.Dir, 0o700), h.connect(number)); err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(
		"unix://"+h.Dir+".sock",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
	)
	if err != nil {
		return nil, err
	}
	h.Client = runtimev1.NewRuntimeClient(conn)
	// The API server listens on the sandbox's loopback address.
	api := strings.TrimPrefix(kubeconfig.Clusters[kubeconfig.Contexts[kubeconfig.CurrentContext].Cluster].Server, "https://")
	listener, err := h.Network.Listen(ctx, "tcp", api)
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context) (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", api)
	}
	go pipe.Forward(context.WithoutCancel(ctx), listener, dial) //nolint:errcheck // The agent shows any failure.
	return h, nil
}

func (h *Host) connect(number byte) error {
	if err := h.Network.Create(); err != nil {
		return err
	}
	inside, err := os.Open(string(h.Network))
	if err != nil {
		return err
	}
	defer inside.Close()
	outer := netlink.LinkAttrs{Name: fmt.Sprint("host", number), MasterIndex: h.bridge.Attrs().Index, Flags: net.FlagUp, TxQLen: -1}
	if err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: outer, PeerName: "eth0", PeerNamespace: netlink.NsFd(inside.Fd())}); err != nil {
		return err
	}
	return h.Network.Do(func() error {
		loopback, loopbackErr := netlink.LinkByName("lo")
		link, err := netlink.LinkByName("eth0")
		if err := errors.Join(loopbackErr, err); err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(link, withMask(h.Address.String())), netlink.LinkSetUp(link),
			netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(RackAddress)}), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	})
}

func (h *Host) start(role string, args ...string) *process.Server {
	command := []string{"--net=" + string(h.Network)}
	if h.FirstOnPath != "" {
		command = append(command, "env", "PATH="+h.FirstOnPath+":"+os.Getenv("PATH"))
	}
	command = append(command, h.Dormouse, role, "--socket="+h.Dir+".sock")
	return h.Group.Start(role+"-"+h.Name, h.Path(Nsenter), append(command, args...)...)
}

// StartRuntime leaves guests in the sandbox's cgroup, since the real ones are the host's.
func (h *Host) StartRuntime(args ...string) {
	h.Runtime = h.start("runtime", append([]string{
		"--dir=" + h.Dir,
		"--qemu=" + cmp.Or(h.OwnQEMU, h.QEMU),
		"--cgroup-root=",
		"--deny=" + DeniedAddress + "/32",
	}, args...)...)
}

// StartAgent returns once the Fleet is ready.
func (h *Host) StartAgent(ctx context.Context, args ...string) error {
	h.Agent = h.start("agent", append([]string{
		"--kubeconfig=" + h.AgentKubeconfig,
		"--fleet=" + h.Name,
		"--address=" + h.Address.String(),
	}, args...)...)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return h.Group.Await(ctx, "the Fleet "+h.Name, func(ctx context.Context) error {
		var fleet v1alpha1.Fleet
		if err := h.Get(ctx, client.ObjectKey{Name: h.Name}, &fleet); err != nil || fleet.Status.State != v1alpha1.FleetReady {
			return errors.Join(err, fmt.Errorf("it is %+v\n%s", fleet.Status.Conditions, h.Logs()))
		}
		return nil
	})
}

// Start gives it the guest image, and starts both servers.
func (h *Host) Start(ctx context.Context, runtimeArgs ...string) error {
	if err := guest.Install(ctx, os.Stderr, filepath.Join(h.Dir, "images")); err != nil {
		return err
	}
	h.StartRuntime(runtimeArgs...)
	return h.StartAgent(ctx)
}

// Logs returns what both servers have complained of, and the end of what each guest has printed.
func (h *Host) Logs() (text string) {
	for _, role := range []string{"runtime", "agent"} {
		log, _ := os.ReadFile(h.Plane.Dir.Path(role + "-" + h.Name + ".log"))
		for line := range strings.Lines(string(log)) {
			if !strings.Contains(line, `"level":"INFO"`) && !strings.Contains(line, "will be emulated") {
				text += line
			}
		}
	}
	consoles, _ := filepath.Glob(h.Dir + "/instances/*/console.log")
	for _, console := range consoles {
		text += process.Tail(console) + "\n"
	}
	return text
}

// GuestProcess returns the QEMU of an Instance's id, or an error if it has none.
func GuestProcess(id string) (int, error) { return FindProcess("\x00-name\x00" + id + "\x00") }

// ReadBanner connects, and returns once an SSH server has greeted it.
func ReadBanner(ctx context.Context, network, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	return AwaitBanner(conn)
}

// AwaitBanner closes conn once an SSH server has greeted it.
func AwaitBanner(conn net.Conn) error {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(line, "SSH-2.0-") {
		err = fmt.Errorf("the banner is %q", line)
	}
	return err
}
