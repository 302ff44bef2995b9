//go:build linux

package kit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/gateway"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// System is Dormouse's namespace.
const System = install.DefaultNamespace

// Plane is a control plane in a sandbox, with the chart installed. It has no node,
// so Dormouse's servers run as processes, each under the chart's account for it.
type Plane struct {
	*Access
	Dir   state.Dir
	Group *process.Group
	// Via, when set, is a proxy through which the servers that are started from then on reach the API server.
	Via *clientcmdapi.Cluster

	running           *controlplane.ControlPlane
	android, machines bool
}

// StartBarePlane starts etcd and an API server, and installs nothing.
func StartBarePlane(ctx context.Context, tools *Tools) (*Plane, error) {
	port, err := controlplane.FreePort(0)
	if err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp("", "dormouse-plane-")
	if err != nil {
		return nil, err
	}
	plane := &Plane{Dir: state.Dir(path), Group: process.NewGroup(path, tools.Env())}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	plane.running, err = controlplane.Start(ctx, plane.Group, controlplane.Config{Dir: plane.Dir, Programs: tools.Set, Port: port})
	if err == nil {
		plane.Access, err = newAccess(tools, plane.running.AdminKubeconfig)
	}
	if err != nil {
		plane.Stop()
		return nil, err
	}
	return plane, nil
}

// StartPlane adds the chart and, if asked, a controller manager. values go to dormouse install.
func StartPlane(ctx context.Context, tools *Tools, controllerManager bool, values ...string) (_ *Plane, err error) {
	plane, err := StartBarePlane(ctx, tools)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			plane.Stop()
		}
	}()
	plane.android = slices.Contains(values, AndroidValues[0])
	plane.machines = slices.Contains(values, MachinesOn)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if _, err := plane.CLI(ctx, append([]string{"install", "--image=never-run", "--wait=false"}, values...)...); err != nil {
		return nil, err
	}
	// The API server takes a moment to serve new kinds, and to enforce new policies.
	if err := plane.Group.Await(ctx, "the chart's policies", func(ctx context.Context) error {
		err := ApplyYAML(ctx, plane, System, `{apiVersion: dormouse.dev/v1alpha1, kind: Tunnel, metadata: {name: probe},
  spec: {target: {kind: Application, name: x}, user: nobody, keyDigest: "`+strings.Repeat("0", 64)+`"}}`, client.DryRunAll)
		if apierrors.IsForbidden(err) {
			return plane.List(ctx, &v1alpha1.ApplicationList{})
		}
		return cmp.Or(err, errors.New("they are not enforced"))
	}); err != nil {
		return nil, err
	}
	// Started after the CRDs exist, its garbage collector knows them from the first.
	if controllerManager {
		plane.running.StartControllerManager(plane.Group)
	}
	return plane, plane.NewNamespace(ctx, System)
}

// Stop ends every process and removes every file.
func (p *Plane) Stop() {
	p.Group.Stop()
	notePanics(string(p.Dir))
	_ = os.RemoveAll(string(p.Dir))
}

// KubeconfigOf returns the path of a kubeconfig for one of the chart's service accounts.
func (p *Plane) KubeconfigOf(ctx context.Context, account string) (string, error) {
	return p.kubeconfigIn(ctx, System, account)
}

func (p *Plane) kubeconfigIn(ctx context.Context, namespace, account string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(86400))}}
	if err := p.SubResource("token").Create(ctx, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: account},
	}, request); err != nil {
		return "", err
	}
	config, err := clientcmd.LoadFromFile(p.Kubeconfig)
	if err != nil {
		return "", err
	}
	config.AuthInfos[controlplane.ContextName] = &clientcmdapi.AuthInfo{Token: request.Status.Token}
	path := p.Dir.Path(account + "-" + rand.Text() + ".kubeconfig")
	return path, p.writeKubeconfig(config, path)
}

func (p *Plane) writeKubeconfig(config *clientcmdapi.Config, path string) error {
	for name, cluster := range config.Clusters {
		config.Clusters[name] = cmp.Or(p.Via, cluster)
	}
	return clientcmd.WriteToFile(*config, path)
}

// Server is a process of Dormouse's.
type Server struct {
	*process.Server
	Address netip.Addr
	// Pod stands for a gateway in the API.
	Pod *corev1.Pod
}

// MetricsURL returns where its metrics are.
func (s *Server) MetricsURL() string { return s.url(gateway.MetricsPort, "/metrics") }

func (s *Server) url(port int, path string) string {
	return "http://" + net.JoinHostPort(s.Address.String(), strconv.Itoa(port)) + path
}

func (p *Plane) startServer(ctx context.Context, server *Server, role string, healthPort int, args []string) error {
	kubeconfig, err := p.KubeconfigOf(ctx, "dormouse-"+role)
	if err != nil {
		return err
	}
	server.Server = p.Group.Start(
		role+"-"+server.Address.String(),
		p.Dormouse,
		append([]string{role, "--kubeconfig=" + kubeconfig}, args...)...,
	)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return p.Group.Await(ctx, "the "+role, func(ctx context.Context) error {
		_, err := Fetch(ctx, http.DefaultClient, http.MethodGet, server.url(healthPort, "/readyz"))
		return err
	})
}

// StartController starts a controller, which leads unless another does.
func (p *Plane) StartController(ctx context.Context, args ...string) (*Server, error) {
	return p.startController(
		ctx,
		append(
			args,
			"--image=never-run",
			"--flows",
			"--android="+strconv.FormatBool(p.android),
			"--machines="+strconv.FormatBool(p.machines),
		),
	)
}

// StartInstalledController gives it the arguments that its Deployment has.
func (p *Plane) StartInstalledController(ctx context.Context) (*Server, error) {
	var deployment appsv1.Deployment
	if err := p.Get(ctx, client.ObjectKey{Namespace: System, Name: "dormouse-controller"}, &deployment); err != nil {
		return nil, err
	}
	return p.startController(ctx, deployment.Spec.Template.Spec.Containers[0].Args[1:])
}

func (p *Plane) startController(ctx context.Context, args []string) (*Server, error) {
	server := &Server{Address: sandbox.NextAddress()}
	return server, p.startServer(ctx, server, "controller", 8081, append(args,
		fmt.Sprintf("--health-address=%s:8081", server.Address),
		fmt.Sprintf("--metrics-address=%s:%d", server.Address, gateway.MetricsPort)))
}

// StartGateway starts a replica of a gateway, and announces it as a kubelet would.
func (p *Plane) StartGateway(ctx context.Context, name string, args ...string) (*Server, error) {
	server := &Server{Address: sandbox.NextAddress(), Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: System, GenerateName: name + "-", Labels: map[string]string{v1alpha1.LabelGateway: name},
	}}}
	if err := p.CreatePod(ctx, server.Pod); err != nil {
		return nil, err
	}
	err := p.startServer(ctx, server, "gateway", gateway.MetricsPort, append(args,
		"--name="+name, "--address="+server.Address.String(), "--pod-uid="+string(server.Pod.UID), "--linger=0s"))
	if err != nil {
		return nil, err
	}
	return server, p.MarkRunning(ctx, server.Pod, server.Address)
}

// OpenTunnels leads the gateway's Service to its process. Kubernetes would not, as its pod is on no node.
func (p *Plane) OpenTunnels(ctx context.Context, server *Server) error {
	_, err := p.Kubectl(ctx, "", "patch", "-n", System, "service", "dormouse-gateway", `--patch={"spec": {"selector": null}}`)
	if err != nil {
		return err
	}
	return ApplyYAML(ctx, p, System, fmt.Sprintf(`{apiVersion: v1, kind: Endpoints, metadata: {name: dormouse-gateway},
		subsets: [{addresses: [{ip: %s, targetRef: {kind: Pod, namespace: %s, name: %s}}], ports: [{name: tunnel, port: %d}]}]}`,
		server.Address, System, server.Pod.Name, gateway.TunnelPort))
}

// CreatePod creates a pod that nothing will run.
func (p *Plane) CreatePod(ctx context.Context, pod *corev1.Pod) error {
	pod.Spec.Containers = []corev1.Container{{Name: "process", Image: "never-run"}}
	return p.Create(ctx, pod)
}

// MarkRunning says in the API that pod is ready at address, where a plain process listens.
func (p *Plane) MarkRunning(ctx context.Context, pod *corev1.Pod, address netip.Addr) error {
	before := pod.DeepCopy()
	pod.Status.Phase = corev1.PodRunning
	pod.Status.PodIP = address.String()
	pod.Status.PodIPs = []corev1.PodIP{{IP: address.String()}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return p.Status().Patch(ctx, pod, client.MergeFrom(before))
}
