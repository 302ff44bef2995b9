package omni

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// A kubeconfig is renewed early, so that a user's copy always has most of its lifetime left.
const (
	kubeconfigLife    = 30 * 24 * time.Hour
	kubeconfigRenewal = 10 * 24 * time.Hour
)

func (c *cluster) renewKubeconfig(ctx context.Context) error {
	if due, err := time.Parse(time.RFC3339, c.recorded(renewAtKey)); err == nil && c.Now.Before(due) {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, writeTimeout/2)
	defer cancel()
	text, err := c.login.run(asking, call{doing: "asking Omni for a kubeconfig", args: []string{
		"kubeconfig",
		scratchFile,
		"--cluster",
		c.ClusterName(),
		"--service-account",
		"--user",
		"dormouse",
		"--ttl",
		kubeconfigLife.String(),
		"--merge=false",
	}})
	if err == nil {
		_, _, err = accessFrom(text)
	}
	if err != nil {
		return err
	}
	return c.store(ctx, map[string]string{kubeconfigKey: string(text), renewAtKey: c.Now.Add(kubeconfigRenewal).Format(time.RFC3339)})
}

// loadAccess fills in the cluster's credentials and address from the record. It does not use the Devenv's kubeconfig
// Secret, which is only a copy that users can write to.
func (c *cluster) loadAccess(clusterStatus *devenv.ClusterStatus) error {
	text := c.record.Data[kubeconfigKey]
	if len(text) == 0 {
		return nil
	}
	access, server, err := accessFrom(text)
	if err != nil {
		return err
	}
	clusterStatus.Access = access
	clusterStatus.Kubeconfig = text
	c.Status.Address = net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
	c.Status.IPAddress = server.Hostname()
	return nil
}

// accessFrom takes only the server, the CA and the token from a kubeconfig. The other fields are ignored, because they
// can name files to read and programs to run.
func accessFrom(text []byte) (*rest.Config, *url.URL, error) {
	unusable := health.Stalled(v1alpha1.ReasonOmniRefused,
		"Omni's kubeconfig has no HTTPS address with a token; an administrator should check that omnictl's version is Omni's")
	config, err := clientcmd.Load(text)
	if err != nil || config.Contexts[config.CurrentContext] == nil {
		return nil, nil, unusable
	}
	current := config.Contexts[config.CurrentContext]
	cluster, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil || user.Token == "" {
		return nil, nil, unusable
	}
	server, err := url.Parse(cluster.Server)
	if err != nil || server.Scheme != "https" {
		return nil, nil, unusable
	}
	return &rest.Config{
		Host:            cluster.Server,
		BearerToken:     user.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: cluster.CertificateAuthorityData},
	}, server, nil
}
