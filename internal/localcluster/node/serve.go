//go:build linux

package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/pki"
)

// StartTimeout bounds the start of a cluster.
const StartTimeout = 3 * time.Minute

// Serve runs every server of the node until ctx ends. It writes ReadyFile once pods can run.
func (n Node) Serve(ctx context.Context) error {
	set, err := programs.Ensure(ctx, io.Discard, append(Programs(n.Shape), programs.ControlPlane...)...)
	if err != nil {
		return err
	}
	if err := n.linkPrograms(set); err != nil {
		return err
	}
	// The user's HTTP proxy may not be reachable from the node. The servers use the pull proxy, which forwards to it.
	group := process.NewGroup(n.Logs(), append(set.Env(),
		"PATH="+binDir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin",
		"HTTP_PROXY=http://"+PullProxyAddress,
		"HTTPS_PROXY=http://"+PullProxyAddress,
		"NO_PROXY=10.0.0.0/8,fd00::/8,.cluster.local",
	))
	defer group.Stop()

	starting, cancel := context.WithTimeout(ctx, StartTimeout)
	defer cancel()
	if n.IsFirst() {
		plane, err := n.startControlPlane(starting, group, set)
		if err != nil {
			return err
		}
		if err := n.startAddons(ctx, plane.Admin); err != nil {
			return err
		}
	}
	if err := n.configure(); err != nil {
		return err
	}
	if err := n.startServers(starting, group, set); err != nil {
		return err
	}
	if err := os.WriteFile(n.Run(ReadyFile), nil, 0o644); err != nil {
		return err
	}
	return group.Wait(ctx)
}

func (n Node) startControlPlane(ctx context.Context, group *process.Group, set *programs.Set) (*controlplane.ControlPlane, error) {
	plane, err := controlplane.Start(ctx, group, controlplane.Config{
		Dir:         n.Dir,
		Programs:    set,
		Port:        APIPort,
		NodeAddress: Address,
		DualStack:   n.Shape.DualStack,
	})
	if err != nil {
		return nil, err
	}
	plane.StartControllerManager(group)
	group.Start(programs.Scheduler.Name, set.Path(programs.Scheduler),
		"--kubeconfig="+plane.AdminKubeconfig, "--secure-port=0", "--leader-elect=false")
	return plane, nil
}

// configure writes the credentials and the configuration of the node's servers.
func (n Node) configure() error {
	authority, err := controlplane.ClusterAuthority(n.Dir)
	if err != nil {
		return err
	}
	identity := pki.Subject{
		Name:   "system:node:" + n.Name(),
		Groups: []string{"system:nodes"},
		Hosts:  append(n.Addresses(), n.Name()),
	}
	serving, err := authority.Issue("kubelet-"+n.Name(), identity)
	if err != nil {
		return err
	}
	server := "https://" + net.JoinHostPort(Address, strconv.Itoa(APIPort))
	if err := authority.WriteKubeconfig(kubeletKubeconfig, server, identity); err != nil {
		return err
	}
	if err := authority.WriteKubeconfig(systemKubeconfig, server, controlplane.Admin("system:local-cluster")); err != nil {
		return err
	}
	return n.writeConfig(authority, serving)
}

func (n Node) startServers(ctx context.Context, group *process.Group, set *programs.Set) error {
	start := func(program programs.Program, args ...string) { group.Start(program.Name, set.Path(program), args...) }
	config, err := clientcmd.BuildConfigFromFlags("", systemKubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	config.Proxy = http.ProxyURL(nil)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	start(programs.Containerd, "--config", filepath.Join(runDir, "containerd.toml"))
	kubeletFlags := []string{
		"--config", filepath.Join(runDir, "kubelet.yaml"),
		"--kubeconfig", kubeletKubeconfig,
		"--node-ip", strings.Join(n.Addresses(), ","),
	}
	if n.IsFirst() {
		start(programs.CoreDNS, "-conf", filepath.Join(runDir, "Corefile"))
		kubeletFlags = append(kubeletFlags, "--node-labels", v1alpha1.LabelFleet+"=true")
	}
	if err := group.Await(ctx, "containerd", n.loadPause); err != nil {
		return err
	}
	if !n.IsFirst() {
		if err := n.copyImages(ctx); err != nil {
			return err
		}
	}

	kubeletStarted := time.Now().Truncate(time.Second)
	start(programs.Kubelet, kubeletFlags...)
	err = group.Await(ctx, "the node", func(ctx context.Context) error { return n.ready(ctx, client, kubeletStarted) })
	if err != nil {
		return err
	}
	start(programs.KubeProxy, "--config", filepath.Join(runDir, "kube-proxy.yaml"))
	if err := n.startFirewall(ctx, group, set); err != nil {
		return err
	}
	if err := group.Await(ctx, "kube-proxy", apiServiceAnswers); err != nil {
		return err
	}
	if !n.IsFirst() {
		return nil
	}
	return group.Await(ctx, "cluster DNS", dnsReady)
}

func (n Node) loadPause(ctx context.Context) error {
	if _, err := os.Stat(n.Run(socketName)); err != nil {
		return err
	}
	pause, err := image.Pause(runtime.GOARCH)
	if err != nil {
		return err
	}
	tag, err := name.NewTag(pauseImage)
	if err != nil {
		return err
	}
	return n.LoadImages(ctx, image.Named{tag: pause})
}

// ready fails unless the node is Ready. It ignores a heartbeat older than since, which is left over from an earlier
// run of the cluster.
func (n Node) ready(ctx context.Context, client kubernetes.Interface, since time.Time) error {
	node, err := client.CoreV1().Nodes().Get(ctx, n.Name(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return fmt.Errorf("it has the taint %s", taint.Key)
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady &&
			condition.Status == corev1.ConditionTrue &&
			!condition.LastHeartbeatTime.Time.Before(since) {
			return nil
		}
	}
	return fmt.Errorf("the kubelet has not reported %s ready", n.Name())
}

func apiServiceAnswers(ctx context.Context) error {
	conn, err := (&net.Dialer{Timeout: 100 * time.Millisecond}).DialContext(ctx, "tcp", net.JoinHostPort(controlplane.APIServiceIP, "443"))
	if err != nil {
		return err
	}
	return conn.Close()
}

func dnsReady(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:8181/ready", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("CoreDNS answers %s", response.Status)
	}
	return nil
}
