//go:build linux

// Package controlplane runs etcd, the API server and the controller manager as plain processes.
package controlplane

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/pki"
)

const (
	// ServiceRange is the CIDR of Services' cluster IPs.
	ServiceRange = "10.96.0.0/16"
	// ServiceRange6 is added to it in a dual-stack cluster.
	ServiceRange6 = "fd96::/112"
	// APIServiceIP is the cluster IP of the "kubernetes" Service.
	APIServiceIP = "10.96.0.1"
	loopback     = "127.0.0.1"
)

// Config describes a control plane.
type Config struct {
	Dir      state.Dir
	Programs *programs.Set
	// Port is the API server's.
	Port int
	// NodeAddress is where pods reach the API server. When empty there is no node, and it listens on loopback.
	NodeAddress string
	DualStack   bool
}

// ControlPlane is a running control plane.
type ControlPlane struct {
	Config
	Authority Authority
	// Admin is a client configuration with full permissions and no rate limit.
	Admin *rest.Config
	// AdminKubeconfig is the path of a kubeconfig with the same credentials.
	AdminKubeconfig string

	tokens Files
}

// URL returns the address of an API server on loopback.
func URL(port int) string { return "https://" + net.JoinHostPort(loopback, strconv.Itoa(port)) }

// Start runs etcd and the API server in group, and returns once the API server is ready.
func Start(ctx context.Context, group *process.Group, config Config) (*ControlPlane, error) {
	plane := &ControlPlane{Config: config, AdminKubeconfig: config.Dir.Path("pki", "system.kubeconfig")}
	var err error
	plane.Authority, err = ClusterAuthority(config.Dir)
	if err != nil {
		return nil, err
	}
	if err := plane.Authority.WriteKubeconfig(plane.AdminKubeconfig, URL(config.Port), Admin("system:local-cluster")); err != nil {
		return nil, err
	}
	plane.Admin, err = clientcmd.BuildConfigFromFlags("", plane.AdminKubeconfig)
	if err != nil {
		return nil, err
	}
	plane.Admin.QPS = -1
	client, err := kubernetes.NewForConfig(plane.Admin)
	if err != nil {
		return nil, err
	}
	// Service account tokens are signed with this pair's key. Its certificate only serves to carry the public key.
	tokens, err := openAuthority(config.Dir, "service-accounts")
	if err != nil {
		return nil, err
	}
	plane.tokens = tokens.Files

	etcdFlags, err := plane.startEtcd(group)
	if err != nil {
		return nil, err
	}
	if err := plane.startAPIServer(group, etcdFlags); err != nil {
		return nil, err
	}
	err = group.Await(ctx, "the API server", func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
	if err != nil {
		return nil, err
	}
	return plane, nil
}

// startEtcd starts etcd, and returns the flags with which the API server connects to it. etcd has its own certificate
// authority, so that neither other users of this machine nor users of the cluster can read it.
func (p *ControlPlane) startEtcd(group *process.Group) ([]string, error) {
	authority, err := openAuthority(p.Dir, "etcd-ca")
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue("etcd", pki.Subject{Name: "etcd", Hosts: []string{loopback}})
	if err != nil {
		return nil, err
	}
	clientPort, err := FreePort(0)
	if err != nil {
		return nil, err
	}
	peerPort, err := FreePort(0)
	if err != nil {
		return nil, err
	}
	group.Start("etcd", p.Programs.Path(programs.Etcd),
		"--name=local", "--data-dir="+p.Dir.Path("etcd"), "--logger=zap", "--log-level=warn",
		"--listen-client-urls="+URL(clientPort), "--advertise-client-urls="+URL(clientPort), "--listen-peer-urls="+URL(peerPort),
		"--client-cert-auth", "--trusted-ca-file="+authority.Cert, "--cert-file="+pair.Cert, "--key-file="+pair.Key,
		"--peer-client-cert-auth", "--peer-trusted-ca-file="+authority.Cert, "--peer-cert-file="+pair.Cert, "--peer-key-file="+pair.Key,
		// A single member has no peers to wait for, so short timeouts make it start faster.
		"--heartbeat-interval=20", "--election-timeout=100",
	)
	return []string{
		"--etcd-servers=" + URL(clientPort),
		"--etcd-cafile=" + authority.Cert,
		"--etcd-certfile=" + pair.Cert,
		"--etcd-keyfile=" + pair.Key,
	}, nil
}

func (p *ControlPlane) startAPIServer(group *process.Group, flags []string) error {
	hosts := []string{
		loopback,
		"localhost",
		APIServiceIP,
		"kubernetes",
		"kubernetes.default",
		"kubernetes.default.svc",
		"kubernetes.default.svc.cluster.local",
	}
	if p.NodeAddress == "" {
		flags = append(flags, "--bind-address="+loopback, "--advertise-address="+loopback, "--endpoint-reconciler-type=none")
	} else {
		hosts = append(hosts, p.NodeAddress)
		flags = append(flags, "--advertise-address="+p.NodeAddress)
	}
	serviceRanges := ServiceRange
	if p.DualStack {
		serviceRanges += "," + ServiceRange6
	}
	subject := Admin("kube-apiserver")
	subject.Hosts = hosts
	pair, err := p.Authority.Issue("apiserver", subject)
	if err != nil {
		return err
	}
	group.Start("kube-apiserver", p.Programs.Path(programs.APIServer), append(flags,
		"--secure-port="+strconv.Itoa(p.Port), "--tls-cert-file="+pair.Cert, "--tls-private-key-file="+pair.Key,
		"--client-ca-file="+p.Authority.Cert, "--authorization-mode=Node,RBAC", "--allow-privileged=true",
		"--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
		"--service-cluster-ip-range="+serviceRanges,
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file="+p.tokens.Cert, "--service-account-signing-key-file="+p.tokens.Key,
		"--kubelet-certificate-authority="+p.Authority.Cert, "--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate="+pair.Cert, "--kubelet-client-key="+pair.Key,
	)...)
	return nil
}

// StartControllerManager adds Kubernetes' own controllers.
func (p *ControlPlane) StartControllerManager(group *process.Group) {
	group.Start("kube-controller-manager", p.Programs.Path(programs.ControllerManager),
		"--kubeconfig="+p.AdminKubeconfig, "--secure-port=0", "--leader-elect=false",
		"--root-ca-file="+p.Authority.Cert, "--service-account-private-key-file="+p.tokens.Key,
		"--cluster-signing-cert-file="+p.Authority.Cert, "--cluster-signing-key-file="+p.Authority.Key,
		"--flex-volume-plugin-dir="+p.Dir.Run("flex-volumes"), "--kube-api-qps=1000", "--kube-api-burst=2000",
	)
}

// FreePort returns preferred if it is free on loopback, else a port that is.
func FreePort(preferred int) (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: preferred})
	if err != nil && preferred != 0 {
		return FreePort(0)
	}
	if err != nil {
		return 0, fmt.Errorf("finding a free port: %w", err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
