//go:build linux

package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	kubeconfigPath = "/var/lib/kubelet/kubeconfig"
	bootstrapPath  = runDir + "/bootstrap"
)

// currentCertificate returns the kubelet's client certificate, and whether it is still valid.
// A worker can sleep for longer than any certificate lasts.
func currentCertificate() (pki.Pair, bool) {
	both, _ := os.ReadFile(certificate)
	pair := pki.Pair{Cert: both, Key: both}
	return pair, pair.Left(time.Now()) > 10*time.Second
}

// prepareJoin writes a bootstrap kubeconfig with a new token, and removes the kubelet's old credentials.
func (n *node) prepareJoin(ctx context.Context) error {
	token, err := n.Token(ctx)
	if err != nil {
		return err
	}
	cluster := &clientcmdapi.Cluster{Server: "https://" + apiAddress, CertificateAuthorityData: n.ClusterAuthority}
	text, err := kube.Kubeconfig("own", cluster, "own", &clientcmdapi.AuthInfo{Token: token})
	if err != nil {
		return err
	}
	if err := os.WriteFile(bootstrapPath, text, 0o600); err != nil {
		return err
	}
	if err := os.RemoveAll(certificate); err != nil {
		return err
	}
	return os.RemoveAll(kubeconfigPath)
}

// runKubelet runs the kubelet until its certificate expires. If there is no valid one, it joins with a new token.
// Pods keep running while the kubelet restarts.
func (n *node) runKubelet(ctx context.Context) error {
	if _, valid := currentCertificate(); !valid {
		if err := n.prepareJoin(ctx); err != nil {
			return err
		}
		slog.Info("joining with a new token")
	}
	kubelet := n.start("kubelet",
		"--config", runDir+"/kubelet.yaml",
		"--kubeconfig", kubeconfigPath,
		"--bootstrap-kubeconfig", bootstrapPath,
		"--hostname-override", n.Name,
		"--node-ip", n.address.String(),
		"--node-labels", n.Labels,
		"--register-with-taints", n.Taints)
	defer kubelet.Stop()
	defer n.kubeletCert.Store(nil)
	err := wait.PollUntilContextTimeout(ctx, poll, joinTimeout, true, func(context.Context) (bool, error) {
		_, valid := currentCertificate()
		return valid, nil
	})
	if err != nil {
		return fmt.Errorf("the kubelet has no certificate:\n%s", process.Tail("/var/log/kubelet.log"))
	}
	if hadPods, _ := filepath.Glob("/var/lib/kubelet/pods/*"); len(hadPods) > 0 {
		_ = wait.PollUntilContextTimeout(ctx, poll, podsTimeout, true, func(ctx context.Context) (bool, error) {
			return knowsPods(ctx), nil
		})
	}
	// Restart kube-proxy and CoreDNS whenever the certificate is rotated, because they keep the one that they started with.
	// The same goes for the name servers, which a new lease can bring at any time.
	for ctx.Err() == nil {
		pair, valid := currentCertificate()
		if !valid {
			break
		}
		resolvers := nameServers()
		if err := n.writeConfig("Corefile", runDir+"/Corefile"); err != nil {
			return err
		}
		n.kubeletCert.Store(&pair)
		proxy := n.start("kube-proxy", "--config", runDir+"/kube-proxy.yaml", "--hostname-override", n.Name)
		dns := n.start("coredns", "-conf", runDir+"/Corefile")
		_ = wait.PollUntilContextCancel(ctx, 4*poll, false, func(context.Context) (bool, error) {
			now, valid := currentCertificate()
			return !valid || !bytes.Equal(now.Cert, pair.Cert) || nameServers() != resolvers, nil
		})
		proxy.Stop()
		dns.Stop()
	}
	return nil
}

// knowsPods reports whether the kubelet lists any pod. One that has just started does not, and would answer a request
// for logs or exec with "not found".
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

// dialKubelet connects to the kubelet. It waits until that knows its pods, and has a valid certificate with which to
// ask the API server about its caller.
func (n *node) dialKubelet(ctx context.Context) (conn net.Conn, err error) {
	err = wait.PollUntilContextCancel(ctx, poll, true, func(ctx context.Context) (bool, error) {
		if pair := n.kubeletCert.Load(); pair != nil && pair.Left(time.Now()) > 0 {
			conn, _ = new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:10250")
		}
		return conn != nil, nil
	})
	return conn, err
}
