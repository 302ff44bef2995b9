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

// A kubeconfig is renewed early, so that a user's copy always has most of its life ahead.
const kubeconfigLife, kubeconfigRenewal = 30 * 24 * time.Hour, 10 * 24 * time.Hour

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

// admit takes the way in from the record. The Devenv's own Secret is only a copy, which its users can write.
func (c *cluster) admit(clusterStatus *devenv.ClusterStatus) error {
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

// accessFrom takes only an address, an authority and a token, since a kubeconfig can also name files and programs.
func accessFrom(text []byte) (*rest.Config, *url.URL, error) {
	if config, err := clientcmd.Load(text); err == nil && config.Contexts[config.CurrentContext] != nil {
		current := config.Contexts[config.CurrentContext]
		if cluster, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]; cluster != nil &&
			user != nil &&
			user.Token != "" {
			if server, err := url.Parse(cluster.Server); err == nil && server.Scheme == "https" {
				return &rest.Config{
					Host:            cluster.Server,
					BearerToken:     user.Token,
					TLSClientConfig: rest.TLSClientConfig{CAData: cluster.CertificateAuthorityData},
				}, server, nil
			}
		}
	}
	return nil, nil, health.Stalled(v1alpha1.ReasonOmniRefused,
		"Omni's kubeconfig has no HTTPS address with a token; an administrator should check that omnictl's version is Omni's")
}
