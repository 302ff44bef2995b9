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
	// Versions are the versions that may be taken from the system instead of the pinned one. A program that the system
	// has is used only if it prints one of them when it is run with VersionArgs. If there are none, any will do.
	Versions []string
	// VersionArgs default to --version.
	VersionArgs []string
	// Conda is a conda-forge package, with its version.
	Conda string
	// Go is a Go package with its version, for go install.
	Go string
	// Debian is a package for apt-get.
	Debian string
	// Release is the upstream project's own download.
	Release Release
}

// KubernetesMinor is the version that the local cluster runs.
const KubernetesMinor = "1.34"

const (
	kubernetesVersion = KubernetesMinor + ".3"

	kubernetesURL = "https://dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH + "/"
	etcdURL       = "https://github.com/etcd-io/etcd/releases/download/v3.5.21/"
	corednsURL    = "https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_" + runtime.GOARCH + ".tgz"
	containerdURL = "https://github.com/containerd/containerd/releases/download/v1.7.27/containerd-static-1.7.27-linux-" +
		runtime.GOARCH + ".tar.gz"
	runcURL = "https://github.com/opencontainers/runc/releases/download/v1.4.1/"
	cniURL  = "https://github.com/containernetworking/plugins/releases/download/v1.3.0/cni-plugins-linux-" +
		runtime.GOARCH + "-v1.3.0.tgz"
	traefikURL = "https://github.com/traefik/traefik/releases/download/v3.7.1/traefik_v3.7.1_"
)

// The programs of the local cluster.
var (
	APIServer         = kubernetes("kube-apiserver")
	ControllerManager = kubernetes("kube-controller-manager")
	Scheduler         = kubernetes("kube-scheduler")
	Kubelet           = kubernetes("kubelet")
	KubeProxy         = kubernetes("kube-proxy")
	Kubectl           = Program{
		Name:        "kubectl",
		Versions:    []string{"v" + KubernetesMinor + "."},
		VersionArgs: []string{"version", "--client"},
		Conda:       "kubernetes-client=" + kubernetesVersion,
		Release:     kubernetes("kubectl").Release,
	}

	Etcd = Program{
		Name: "etcd",
		// An older etcd cannot open a newer one's data, so a cluster that was made with the system's must keep it.
		Versions: []string{"Version: 3.4.", "Version: 3.5.", "Version: 3.6."},
		Conda:    "etcd=3.4.16",
		Release:  Release{URL: etcdURL + "etcd-v3.5.21-linux-" + runtime.GOARCH + ".tar.gz", ChecksumURL: etcdURL + "SHA256SUMS"},
	}
	CoreDNS = Program{
		Name:     "coredns",
		Versions: []string{"CoreDNS-1.8.4", "CoreDNS-1.12.1"},
		Conda:    "coredns=1.8.4",
		Release:  Release{URL: corednsURL, ChecksumURL: corednsURL + ".sha256"},
	}

	Containerd = containerd("containerd")
	Shim       = containerd("containerd-shim-runc-v2")
	Ctr        = containerd("ctr")
	Runc       = Program{
		Name:     "runc",
		Versions: []string{"version 1.4."},
		Conda:    "runc=1.4.1",
		Release:  Release{URL: runcURL + "runc." + runtime.GOARCH, ChecksumURL: runcURL + "runc.sha256sum"},
	}

	CNIPointToPoint = cni("ptp")
	CNIHostLocal    = cni("host-local")
	CNILoopback     = cni("loopback")
	// Xtables is iptables and its relatives in one binary, which chooses its behaviour by the name that it is run
	// under.
	Xtables = Program{Name: "xtables-nft-multi", Debian: "iptables"}

	// Slirp carries the cluster's connections to the outside as ordinary sockets of the host.
	Slirp = Program{Name: "slirp4netns", Conda: "slirp4netns=1.1.8", Debian: "slirp4netns"}

	Mkswap = Program{Name: "mkswap", Debian: "util-linux"}

	Traefik = Program{
		Name:        "traefik",
		Versions:    []string{" 3.7."},
		VersionArgs: []string{"version"},
		Conda:       "traefik=3.7.1",
		Release:     Release{URL: traefikURL + "linux_" + runtime.GOARCH + ".tar.gz", ChecksumURL: traefikURL + "checksums.txt"},
	}

	// KubeRouter enforces NetworkPolicies, with IPSet's help.
	KubeRouter = Program{
		Name:     "kube-router",
		Versions: []string{"v2.1."},
		Go:       "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0",
	}
	IPSet = Program{Name: "ipset", Debian: "ipset"}
	Nft   = Program{Name: "nft", Debian: "nftables"}
)

// OpenSSH's client, for the demo of a virtual machine.
var (
	SSH       = Program{Name: "ssh", Debian: "openssh-client"}
	SSHKeygen = Program{Name: "ssh-keygen", Debian: "openssh-client"}
)

// Javac comes with a whole JDK, for the demo of dozing.
var Javac = Program{
	Name:     "javac",
	Dirs:     []string{"lib/jvm/bin"},
	Versions: []string{"javac 17.", "javac 21.", "javac 25."},
	Conda:    "openjdk=21.0.10",
}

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

// Policies is what a node needs in addition, to enforce NetworkPolicies.
var Policies = []Program{KubeRouter, IPSet, Nft}

// OfKubernetes returns wanted with Kubernetes' own programs switched to the given minor version. Versions other than
// KubernetesMinor are installed only from conda-forge.
func OfKubernetes(minor string, wanted ...Program) []Program {
	wanted = slices.Clone(wanted)
	for i, program := range wanted {
		if name, isKubernetes := strings.CutSuffix(program.Conda, "="+kubernetesVersion); isKubernetes && minor != KubernetesMinor {
			wanted[i] = Program{
				Name:        program.Name,
				Versions:    []string{"v" + minor + "."},
				VersionArgs: program.VersionArgs,
				Conda:       name + "=" + minor,
			}
		}
	}
	return wanted
}

func kubernetes(name string) Program {
	return Program{
		Name:     name,
		Versions: []string{"v" + KubernetesMinor + "."},
		Conda:    "kubernetes-server=" + kubernetesVersion,
		Release:  Release{URL: kubernetesURL + name, ChecksumURL: kubernetesURL + name + ".sha256"},
	}
}

func containerd(name string) Program {
	return Program{Name: name, Debian: "containerd", Release: Release{URL: containerdURL, ChecksumURL: containerdURL + ".sha256sum"}}
}

func cni(name string) Program {
	return Program{
		Name:     name,
		Dirs:     []string{"lib/cni", "usr/lib/cni", "usr/libexec/cni", "opt/cni/bin"},
		Versions: []string{"v1.3."},
		Conda:    "cni-plugins=1.3.0",
		Release:  Release{URL: cniURL, ChecksumURL: cniURL + ".sha256"},
	}
}
