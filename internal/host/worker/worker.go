//go:build linux

// Package worker is the program that makes a machine a node of a hosted cluster, and the image that has it.
package worker

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"text/template"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	runDir      = "/run/worker"
	certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	// joinTimeout is less than a token's life.
	joinTimeout = 5 * time.Minute
	// podsTimeout is how long a kubelet has to hear of its pods again.
	podsTimeout = 30 * time.Second
	poll        = 250 * time.Millisecond
)

var apiAddress = fmt.Sprint(link.LocalAddress, ":", link.APIPort)

const (
	// PauseImage is the image of each pod's sandbox.
	PauseImage = "dormouse.invalid/pause:1"
	// PreloadedImages is an archive in the worker's root file system, which it imports at each start.
	PreloadedImages = "/etc/worker/images.tar"
)

//go:embed config
var configTemplates embed.FS

type node struct {
	link.WorkerConfig
	link.Worker
	address netip.Addr
	group   *process.Group
	// trusted is the certificate that the kubelet which now runs has.
	trusted atomic.Pointer[pki.Pair]
}

// Run keeps the node's servers running until ctx ends. Their logs are in /var/log.
func Run(ctx context.Context) error {
	text, err := os.ReadFile(link.WorkerConfigPath)
	if err != nil {
		// The first process would start this again at once.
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
	outer, outerErr := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", link.Port))
	inner, innerErr := new(net.ListenConfig).Listen(ctx, "tcp", apiAddress)
	if err := errors.Join(outerErr, innerErr); err != nil {
		return err
	}
	n.DialKubelet = n.dialKubelet
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return n.Serve(ctx, outer, n.WorkerConfig) })
	tasks.Go(func() error { return pipe.Forward(ctx, inner, n.DialAPI) })
	tasks.Go(func() error { return n.group.Wait(ctx) })
	tasks.Go(func() (err error) {
		for err = n.startContainerd(ctx); err == nil; err = ctx.Err() {
			if err := n.runKubelet(ctx); err != nil {
				slog.Warn("joining failed", "error", err)
				time.Sleep(time.Second)
			}
		}
		return err
	})
	return tasks.Wait()
}

func (n *node) configure(ctx context.Context) (err error) {
	values := struct {
		Dir, PauseImage, LocalAddress, PodRange, NodeRange, Server, Certificate string
		OwnPods                                                                 netip.Prefix
		MTU                                                                     int
		HasNameServers                                                          bool
	}{
		Dir:          runDir,
		PauseImage:   PauseImage,
		LocalAddress: link.LocalAddress,
		PodRange:     link.PodRange,
		NodeRange:    link.NodeRange,
		Server:       "https://" + apiAddress,
		Certificate:  certificate,
	}
	n.address, values.MTU, err = setUpNetwork(ctx)
	if err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	resolvers, _ := os.ReadFile("/etc/resolv.conf")
	values.OwnPods = podsOf(n.address.As4()[3])
	values.HasNameServers = len(resolvers) > 0
	err = errors.Join(os.MkdirAll(runDir, 0o700), os.WriteFile(runDir+"/ca.crt", n.ClusterAuthority, 0o644))
	for _, file := range template.Must(template.ParseFS(configTemplates, "config/*")).Templates() {
		var content bytes.Buffer
		err = errors.Join(err, file.Execute(&content, values), os.WriteFile(filepath.Join(runDir, file.Name()), content.Bytes(), 0o644))
	}
	return errors.Join(err, run(ctx, "nft", "-f", runDir+"/rules.nft"))
}

func run(ctx context.Context, program string, args ...string) error {
	if said, err := exec.CommandContext(ctx, "/bin/"+program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, said)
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

// current returns the kubelet's certificate, and whether it is still good. A sleep can outlast any.
func current() (pki.Pair, bool) {
	both, _ := os.ReadFile(certificate)
	pair := pki.Pair{Cert: both, Key: both}
	return pair, pair.Left(time.Now()) > 10*time.Second
}

// runKubelet joins with a new token if it must, and returns when the certificate has run out. Pods go on meanwhile.
func (n *node) runKubelet(ctx context.Context) error {
	kubeconfig := "/var/lib/kubelet/kubeconfig"
	bootstrap := runDir + "/bootstrap"
	if _, good := current(); !good {
		token, err := n.Token(ctx)
		if err != nil {
			return err
		}
		text, err := kube.Kubeconfig(
			"own",
			&clientcmdapi.Cluster{Server: "https://" + apiAddress, CertificateAuthorityData: n.ClusterAuthority},
			"own",
			&clientcmdapi.AuthInfo{Token: token},
		)
		err = errors.Join(err, os.WriteFile(bootstrap, text, 0o600), os.RemoveAll(certificate), os.RemoveAll(kubeconfig))
		if err != nil {
			return err
		}
		slog.Info("joining with a new token")
	}
	defer n.start("kubelet", "--config", runDir+"/kubelet.yaml", "--kubeconfig", kubeconfig, "--bootstrap-kubeconfig", bootstrap,
		"--hostname-override",
		n.Name,
		"--node-ip",
		n.address.String(),
		"--node-labels",
		n.Labels,
		"--register-with-taints",
		n.Taints).Stop()
	defer n.trusted.Store(nil)
	err := wait.PollUntilContextTimeout(ctx, poll, joinTimeout, true, func(context.Context) (bool, error) {
		_, good := current()
		return good, nil
	})
	if err != nil {
		return fmt.Errorf("the kubelet has no certificate:\n%s", process.Tail("/var/log/kubelet.log"))
	}
	if hadPods, _ := filepath.Glob("/var/lib/kubelet/pods/*"); len(hadPods) > 0 {
		_ = wait.PollUntilContextTimeout(ctx, poll, podsTimeout, true, func(ctx context.Context) (bool, error) {
			return knowsPods(ctx), nil
		})
	}
	// These two would go on using the certificate that they began with.
	for pair, good := current(); good && ctx.Err() == nil; pair, good = current() {
		n.trusted.Store(&pair)
		proxy := n.start("kube-proxy", "--config", runDir+"/kube-proxy.yaml", "--hostname-override", n.Name)
		dns := n.start("coredns", "-conf", runDir+"/Corefile")
		_ = wait.PollUntilContextCancel(ctx, 4*poll, false, func(context.Context) (bool, error) {
			now, good := current()
			return !good || !bytes.Equal(now.Cert, pair.Cert), nil
		})
		proxy.Stop()
		dns.Stop()
	}
	return nil
}

// knowsPods is false for a kubelet that has just started, and would answer that there is no such pod.
func knowsPods(ctx context.Context) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:10255/pods", nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	var list struct{ Items []struct{} }
	return json.NewDecoder(response.Body).Decode(&list) == nil && len(list.Items) > 0
}

// dialKubelet waits for one that knows its pods, and can ask the API server about its caller.
func (n *node) dialKubelet(ctx context.Context) (conn net.Conn, err error) {
	err = wait.PollUntilContextCancel(ctx, poll, true, func(ctx context.Context) (bool, error) {
		if pair := n.trusted.Load(); pair != nil && pair.Left(time.Now()) > 0 {
			conn, _ = new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:10250")
		}
		return conn != nil, nil
	})
	return conn, err
}
