//go:build linux

package programs

import (
	"runtime"
	"slices"
	"strings"
)

// Program is one executable, and the places that it can be installed from.
type Program struct {
	Name string
	// Dirs are glob patterns, relative to a root, of unusual folders that may contain the program. They are searched
	// before the usual ones, which may have only a wrapper.
	Dirs []string
	// Conda is a conda-forge package, with a version if one is needed.
	Conda string
	// Debian is a package for apt-get.
	Debian string
	// Release is the upstream project's own download.
	Release Release
}

// KubernetesMinor is the version that the local cluster runs.
const KubernetesMinor = "1.34"

const (
	kubernetesURL = "https://dl.k8s.io/release/v1.34.3/bin/linux/" + runtime.GOARCH + "/"
	etcdURL       = "https://github.com/etcd-io/etcd/releases/download/v3.5.21/"
	corednsURL    = "https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_" + runtime.GOARCH + ".tgz"
	containerdURL = "https://github.com/containerd/containerd/releases/download/v1.7.27/containerd-static-1.7.27-linux-" +
		runtime.GOARCH + ".tar.gz"
	runcURL = "https://github.com/opencontainers/runc/releases/download/v1.2.6/"
	cniURL  = "https://github.com/containernetworking/plugins/releases/download/v1.7.1/cni-plugins-linux-" +
		runtime.GOARCH + "-v1.7.1.tgz"
)

// The programs of the local cluster.
var (
	APIServer         = kubernetes("kube-apiserver")
	ControllerManager = kubernetes("kube-controller-manager")
	Scheduler         = kubernetes("kube-scheduler")
	Kubelet           = kubernetes("kubelet")
	KubeProxy         = kubernetes("kube-proxy")
	Kubectl           = Program{Name: "kubectl", Conda: "kubernetes-client=" + KubernetesMinor, Release: kubernetes("kubectl").Release}

	Etcd = Program{Name: "etcd", Conda: "etcd", Debian: "etcd-server", Release: Release{
		URL: etcdURL + "etcd-v3.5.21-linux-" + runtime.GOARCH + ".tar.gz", ChecksumURL: etcdURL + "SHA256SUMS",
	}}
	CoreDNS = Program{Name: "coredns", Conda: "coredns", Release: Release{URL: corednsURL, ChecksumURL: corednsURL + ".sha256"}}

	Containerd = containerd("containerd")
	Shim       = containerd("containerd-shim-runc-v2")
	Ctr        = containerd("ctr")
	Runc       = Program{
		Name:    "runc",
		Debian:  "runc",
		Release: Release{URL: runcURL + "runc." + runtime.GOARCH, ChecksumURL: runcURL + "runc.sha256sum"},
	}

	CNIPointToPoint = cni("ptp")
	CNIHostLocal    = cni("host-local")
	CNILoopback     = cni("loopback")
	// Xtables is iptables and its relatives in one binary, which chooses its behaviour by the name that it is run
	// under.
	Xtables = Program{Name: "xtables-nft-multi", Debian: "iptables"}
)

// OpenSSH's client, for the demo of a virtual machine.
var (
	SSH       = Program{Name: "ssh", Debian: "openssh-client"}
	SSHKeygen = Program{Name: "ssh-keygen", Debian: "openssh-client"}
)

// ControlPlane is what a cluster with no node needs.
var ControlPlane = []Program{Etcd, APIServer, ControllerManager, Kubectl}

// Node is what a cluster with a node needs in addition to ControlPlane.
var Node = []Program{
	Scheduler,
	Kubelet,
	KubeProxy,
	CoreDNS,
	Containerd,
	Shim,
	Ctr,
	Runc,
	CNIPointToPoint,
	CNIHostLocal,
	CNILoopback,
	Xtables,
}

// OfKubernetes returns wanted with Kubernetes' own programs switched to the given minor version. Versions other than
// KubernetesMinor are installed only from conda-forge.
func OfKubernetes(minor string, wanted ...Program) []Program {
	wanted = slices.Clone(wanted)
	for i, program := range wanted {
		if name, isKubernetes := strings.CutSuffix(program.Conda, "="+KubernetesMinor); isKubernetes && minor != KubernetesMinor {
			wanted[i] = Program{Name: program.Name, Conda: name + "=" + minor}
		}
	}
	return wanted
}

func kubernetes(name string) Program {
	return Program{Name: name, Conda: "kubernetes-server=" + KubernetesMinor, Release: Release{
		URL: kubernetesURL + name, ChecksumURL: kubernetesURL + name + ".sha256",
	}}
}

func containerd(name string) Program {
	return Program{Name: name, Debian: "containerd", Release: Release{URL: containerdURL, ChecksumURL: containerdURL + ".sha256sum"}}
}

func cni(name string) Program {
	return Program{
		Name:    name,
		Dirs:    []string{"usr/lib/cni", "usr/libexec/cni", "opt/cni/bin"},
		Debian:  "containernetworking-plugins",
		Release: Release{URL: cniURL, ChecksumURL: cniURL + ".sha256"},
	}
}
