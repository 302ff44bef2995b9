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
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/pki"
)

// StartTimeout bounds the start of a cluster.
const StartTimeout = 3 * time.Minute

// Serve runs every server of the cluster until ctx ends, and calls ready once pods can run.
func Serve(ctx context.Context, dir state.Dir, ready func() error) error {
	set, err := programs.Ensure(ctx, io.Discard, append(programs.ControlPlane, programs.Node...)...)
	if err != nil {
		return err
	}
	if err := linkPrograms(set); err != nil {
		return err
	}
	// The user's HTTP proxy is not reachable from the node. The servers use the pull proxy, which forwards to it.
	group := process.NewGroup(dir.Logs(), append(set.Env(),
		"PATH="+binDir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin",
		"HTTP_PROXY=http://"+PullProxyAddress, "HTTPS_PROXY=http://"+PullProxyAddress, "NO_PROXY=10.0.0.0/8,.cluster.local",
	))
	defer group.Stop()

	starting, cancel := context.WithTimeout(ctx, StartTimeout)
	defer cancel()
	plane, err := controlplane.Start(starting, group, controlplane.Config{Dir: dir, Programs: set, Port: APIPort, NodeAddress: Address})
	if err != nil {
		return err
	}
	plane.StartControllerManager(group)
	client, err := kubernetes.NewForConfig(plane.Admin)
	if err != nil {
		return err
	}
	if err := startNode(starting, group, plane, client); err != nil {
		return err
	}
	if err := startAddons(ctx, plane.Admin); err != nil {
		return err
	}
	if err := ready(); err != nil {
		return err
	}
	return group.Wait(ctx)
}

func startNode(ctx context.Context, group *process.Group, plane *controlplane.ControlPlane, client kubernetes.Interface) error {
	identity := pki.Subject{Name: "system:node:" + Name, Groups: []string{"system:nodes"}, Hosts: []string{Name, Address}}
	serving, err := plane.Authority.Issue("kubelet", identity)
	if err != nil {
		return err
	}
	kubeconfig := filepath.Join(runDir, "kubelet.kubeconfig")
	if err := plane.Authority.WriteKubeconfig(kubeconfig, controlplane.URL(APIPort), identity); err != nil {
		return err
	}
	if err := writeConfig(plane, serving); err != nil {
		return err
	}
	start := func(program programs.Program, args ...string) {
		group.Start(program.Name, plane.Programs.Path(program), args...)
	}

	start(programs.Containerd, "--config", filepath.Join(runDir, "containerd.toml"))
	start(programs.Scheduler, "--kubeconfig="+plane.AdminKubeconfig, "--secure-port=0", "--leader-elect=false")
	start(programs.CoreDNS, "-conf", filepath.Join(runDir, "Corefile"))
	if err := group.Await(ctx, "containerd", func(ctx context.Context) error { return loadPause(ctx, plane.Dir) }); err != nil {
		return err
	}
	kubeletStarted := time.Now().Truncate(time.Second)
	start(programs.Kubelet,
		"--config", filepath.Join(runDir, "kubelet.yaml"),
		"--kubeconfig", kubeconfig,
		"--node-ip", Address,
		"--node-labels", v1alpha1.LabelFleet+"=true",
	)
	err = group.Await(ctx, "the node", func(ctx context.Context) error { return nodeReady(ctx, client, kubeletStarted) })
	if err != nil {
		return err
	}
	start(programs.KubeProxy, "--config", filepath.Join(runDir, "kube-proxy.yaml"))
	if err := group.Await(ctx, "kube-proxy", apiServiceAnswers); err != nil {
		return err
	}
	return group.Await(ctx, "cluster DNS", dnsReady)
}

func loadPause(ctx context.Context, dir state.Dir) error {
	if _, err := os.Stat(dir.Run(socketName)); err != nil {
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
	return LoadImages(ctx, dir, image.Named{tag: pause})
}

// nodeReady fails unless the node is Ready. It ignores a heartbeat older than since, which is left over from an earlier
// run of the cluster.
func nodeReady(ctx context.Context, client kubernetes.Interface, since time.Time) error {
	node, err := client.CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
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
	return fmt.Errorf("the kubelet has not reported %s ready", Name)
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
