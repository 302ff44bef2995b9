//go:build linux

package kit

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// WorkloadImage runs the program in test/workload.
const WorkloadImage = "test.invalid/workload:1"

// Cluster is the local cluster with a node. It ends with this process, however that ends.
type Cluster struct {
	*Access
	Dir   state.Dir
	Shape state.Shape
	// Swap is the size of its swap file, if it has one.
	Swap int64
}

// StartCluster starts an offline cluster of one node.
func StartCluster(ctx context.Context, tools *Tools) (*Cluster, error) {
	return StartClusterOf(ctx, tools, state.Shape{Offline: true})
}

// StartClusterOf starts a cluster that has WorkloadImage, in a scratch folder.
func StartClusterOf(ctx context.Context, tools *Tools, shape state.Shape) (*Cluster, error) {
	return startCluster(ctx, tools, &Cluster{Shape: shape})
}

// StartClusterWithSwap is like StartCluster. An install on such a cluster switches dozing on.
func StartClusterWithSwap(ctx context.Context, tools *Tools, size int64) (*Cluster, error) {
	return startCluster(ctx, tools, &Cluster{Shape: state.Shape{Offline: true}, Swap: size})
}

func startCluster(ctx context.Context, tools *Tools, cluster *Cluster) (*Cluster, error) {
	path, err := os.MkdirTemp("/var/tmp", "dormouse-test-")
	if err != nil {
		return nil, err
	}
	cluster.Dir = state.Dir(path)
	err = cluster.Up(ctx, tools)
	if err == nil {
		builder := image.Builder{Entrypoint: []string{"/workload"}}
		err = errors.Join(builder.AddProgram(ctx, "/workload", tools.Workload), cluster.Load(ctx, WorkloadImage, &builder))
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Stop())
	}
	return cluster, nil
}

// Up starts the cluster, or starts it again.
func (c *Cluster) Up(ctx context.Context, tools *Tools) (err error) {
	err = localcluster.Up(ctx, localcluster.Options{
		Dir:      c.Dir,
		Reshape:  func(shape *state.Shape) { *shape = c.Shape },
		Swap:     c.Swap,
		Tied:     true,
		Binary:   tools.Dormouse,
		Progress: os.Stderr,
	})
	if err != nil {
		return err
	}
	c.Access, err = newAccess(tools, c.Dir.Kubeconfig())
	return err
}

// Stop ends the cluster and removes its folder.
func (c *Cluster) Stop() error {
	for number := 1; number <= c.Shape.NodeCount(); number++ {
		// A node keeps its pods' logs in memory, so a stopped one has none.
		if pid, err := localcluster.NodePID(c.Node(number)); err == nil {
			notePanics(fmt.Sprintf("/proc/%d/root/var/log/pods", pid))
		}
	}
	return errors.Join(localcluster.Down(context.Background(), c.Dir), os.RemoveAll(string(c.Dir)))
}

// Load gives the node an image, the way a user would.
func (c *Cluster) Load(ctx context.Context, reference string, builder *image.Builder) error {
	content, err := builder.Build()
	if err != nil {
		return err
	}
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := image.Save(&archive, image.Named{tag: content}); err != nil {
		return err
	}
	load := c.Command(ctx, c.Dormouse, "image", "load", "-")
	load.Stdin = &archive
	_, err = Output(load)
	return err
}

// Client opens connections from a place in the cluster's network, and resolves names with the cluster's DNS.
type Client struct {
	network   netns.Namespace
	namespace string
	// Name is "namespace/name" for a pod.
	Name string
}

// NodeClient connects from the first node itself, which is no pod.
func (c *Cluster) NodeClient(namespace string) (*Client, error) {
	network, err := localcluster.Network(c.Node(1))
	return &Client{network: network, namespace: namespace}, err
}

// NewClient starts a pod, and returns a client whose sockets are made inside that pod's network.
func (c *Cluster) NewClient(ctx context.Context, namespace string, labels map[string]string) (*Client, error) {
	return c.NewClientOn(ctx, "", namespace, labels)
}

// NewClientOn is NewClient on the named node, or on any if the name is empty.
func (c *Cluster) NewClientOn(ctx context.Context, nodeName, namespace string, labels map[string]string) (*Client, error) {
	token := rand.Text()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "client-", Labels: labels},
		Spec: corev1.PodSpec{
			NodeName:   nodeName,
			Containers: []corev1.Container{{Name: "idle", Image: WorkloadImage, Args: []string{"idle", token}}},
		},
	}
	if err := c.Create(ctx, pod); err != nil {
		return nil, err
	}
	var pid int
	err := Eventually(ctx, 2*time.Minute, func() (err error) {
		if err := c.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil || !pods.Ready(pod) {
			return errors.Join(err, fmt.Errorf("pod %s is not ready", pod.Name))
		}
		pid, err = FindProcess("/workload\x00idle\x00" + token)
		return err
	})
	return &Client{network: netns.Of(pid), namespace: namespace, Name: namespace + "/" + pod.Name}, err
}

// FindProcess returns the process whose command line, with its NUL separators, contains text.
func FindProcess(text string) (int, error) {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(text)) {
			return strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return 0, errors.Join(err, fmt.Errorf("no process has %q in its command line", text))
}

// Resolve returns the address of "SERVICE" or "SERVICE.NAMESPACE".
func (c *Client) Resolve(ctx context.Context, host string) (string, error) {
	if net.ParseIP(host) != nil {
		return host, nil
	}
	if !strings.Contains(host, ".") {
		host += "." + c.namespace
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return c.network.DialContext(ctx, network, net.JoinHostPort(node.Address, "53"))
	}}
	addresses, err := resolver.LookupIP(ctx, "ip4", host+".svc.cluster.local.")
	if err != nil {
		return "", err
	}
	return addresses[0].String(), nil
}

// Dial connects to "HOST:PORT", where HOST is as for Resolve.
func (c *Client) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	host, err = c.Resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	return c.network.DialContext(ctx, "tcp", net.JoinHostPort(host, port))
}

// Do runs work in the client's network. A program that work starts stays there.
func (c *Client) Do(work func() error) error { return c.network.Do(work) }

// Listen listens at the client's own address.
func (c *Client) Listen(ctx context.Context, address string) (net.Listener, error) {
	return c.network.Listen(ctx, "tcp", address)
}

// HTTP returns a client that makes a new connection for each request, and so never retries one.
func (c *Client) HTTP() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return c.Dial(ctx, address) },
	}}
}

// Get fetches "http://" + url.
func (c *Client) Get(ctx context.Context, url string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 150*time.Second)
	defer cancel()
	return Fetch(ctx, c.HTTP(), http.MethodGet, "http://"+url)
}

// AwaitAddress waits, without waking anything, until kube-proxy has caught up with a new Service.
func (c *Client) AwaitAddress(ctx context.Context, address string) error {
	return Eventually(ctx, time.Minute, func() error {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		conn, err := c.Dial(ctx, address)
		if errors.Is(err, syscall.ECONNRESET) {
			return nil
		}
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
