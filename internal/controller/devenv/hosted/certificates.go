package hosted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	defaultLifetime = 365 * 24 * time.Hour
	// keysDir is where pods have both Secrets.
	keysDir = "/etc/kubernetes"
)

// The pairs that last as long as the cluster. Of serviceAccounts, only the key matters.
const clusterCA, etcdCA, proxyCA, linkCA, serviceAccounts = "ca", "etcd-ca", "front-proxy-ca", "link-ca", "service-accounts"

// keyring is the data of both Secrets. A pair is NAME.crt and NAME.key.
type keyring map[string][]byte

func (k keyring) pair(name string) pki.Pair {
	return pki.Pair{Cert: k[name+".crt"], Key: k[name+".key"]}
}

func (k keyring) put(name string, pair pki.Pair) {
	k[name+".crt"] = pair.Cert
	k[name+".key"] = pair.Key
}

func certPath(name string) string { return keysDir + "/" + name + ".crt" }
func keyPath(name string) string  { return keysDir + "/" + name + ".key" }

func (c *cluster) authoritiesName() string  { return c.Name + "-authorities" }
func (c *cluster) certificatesName() string { return c.Name + "-certificates" }

func (c *cluster) lifetime() time.Duration { return c.Spec.CertificateLifetime.Or(defaultLifetime) }

// missing is the problem of a cluster that has run, and has since lost something that cannot be made again.
func (c *cluster) missing(what string) error {
	if c.Status.ServedVersion == "" {
		return nil
	}
	return health.Stalled(v1alpha1.ReasonDataMissing,
		"its %s is gone, and nothing empty is made in its place; restore it, or delete the Devenv and create it again",
		what)
}

func (c *cluster) applyAuthorities(ctx context.Context) (keyring, error) {
	secret, err := children.Find[corev1.Secret](ctx, c.Children, c.authoritiesName())
	if err != nil {
		return nil, err
	}
	if secret == nil {
		if err := c.missing("Secret " + c.authoritiesName()); err != nil {
			return nil, err
		}
		keys := keyring{}
		for _, name := range []string{clusterCA, etcdCA, proxyCA, linkCA, serviceAccounts} {
			pair, err := pki.NewAuthority(pki.Subject{Name: c.Name + "-" + name})
			keys.put(name, pair)
			if err != nil {
				return nil, err
			}
		}
		secret = &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: c.authoritiesName(), Labels: c.labels(controlPlane)},
			Data:       keys,
			Immutable:  new(true),
		}
	}
	return secret.Data, c.Children.Apply(ctx, secret, children.Policy{WriteOnce: true})
}

type leaf struct {
	authority string
	pki.Subject
}

func (c *cluster) leaves() map[string]leaf {
	masters := []string{"system:masters"}
	local := []string{"localhost", "127.0.0.1"}
	service := c.Name + "." + c.Namespace
	peers := local
	for i := range c.control {
		peers = append(peers, c.peerName(i))
	}
	return map[string]leaf{
		"apiserver": {clusterCA, pki.Subject{Name: "kube-apiserver", Groups: masters, Hosts: append([]string{
			link.ServerName,
			"kubernetes.default",
			"kubernetes.default.svc",
			"kubernetes.default.svc.cluster.local",
			link.APIServiceAddress,
			link.LocalAddress,
			c.Name, service, service + ".svc",
		}, local...)}},
		"admin":                   {clusterCA, pki.Subject{Name: "admin", Groups: masters}},
		"kube-controller-manager": {clusterCA, pki.Subject{Name: "system:kube-controller-manager"}},
		"kube-scheduler":          {clusterCA, pki.Subject{Name: "system:kube-scheduler"}},
		"etcd":                    {etcdCA, pki.Subject{Name: "etcd", Hosts: peers}},
		"front-proxy":             {proxyCA, pki.Subject{Name: "front-proxy-client"}},
		"link":                    {linkCA, pki.Subject{Name: link.ControlPlaneName}},
	}
}

// egress sends all that the API server dials, but for etcd, into the link. So its users cannot aim it at this cluster's network.
const egress = `{"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": [
  {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "SOCKET"}}}},
  {"name": "controlplane", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "SOCKET"}}}}]}`

// applyCertificates renews them all once two thirds of their life have passed.
// Every program reads them again by itself, so none is restarted.
func (c *cluster) applyCertificates(ctx context.Context) (keyring, error) {
	authorities, err := c.applyAuthorities(ctx)
	if err != nil {
		return nil, err
	}
	have, err := children.Find[corev1.Secret](ctx, c.Children, c.certificatesName())
	if err != nil {
		return nil, err
	}
	keys := keyring{"egress.json": []byte(strings.ReplaceAll(egress, "SOCKET", egressSocket))}
	for name, wanted := range c.leaves() {
		var pair pki.Pair
		if have != nil {
			pair = keyring(have.Data).pair(name)
		}
		if left := pair.Left(c.Now); left < c.lifetime()/3 || left > c.lifetime()+time.Minute {
			wanted.Life = c.lifetime()
			pair, err = pki.Issue(authorities.pair(wanted.authority), wanted.Subject)
			if err != nil {
				return nil, health.Stalled(v1alpha1.ReasonDataMissing, "the Secret %s is damaged (%v); restore it",
					c.authoritiesName(), err)
			}
		}
		keys.put(name, pair)
	}
	for _, name := range controllerPrograms {
		var fault error
		keys[name+".kubeconfig"], fault = kube.Kubeconfig(name, &clientcmdapi.Cluster{
			Server:               fmt.Sprintf("https://%s:%d", link.ServerName, link.APIPort),
			CertificateAuthority: certPath(clusterCA),
		},
			name, &clientcmdapi.AuthInfo{ClientCertificate: certPath(name), ClientKey: keyPath(name)})
		err = errors.Join(err, fault)
	}
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: c.certificatesName(), Labels: c.labels(controlPlane)},
		Data:       maps.Clone(keys),
	}
	maps.Copy(keys, authorities)
	return keys, c.Children.Apply(ctx, secret, children.Policy{})
}

func (k keyring) kubeconfig(env *v1alpha1.Devenv) ([]byte, error) {
	admin := k.pair("admin")
	return kube.Kubeconfig(env.Name, &clientcmdapi.Cluster{
		Server:                   "https://" + env.Name + "." + env.Namespace + ".svc",
		CertificateAuthorityData: bytes.Clone(k.pair(clusterCA).Cert),
	},
		env.Name, &clientcmdapi.AuthInfo{ClientCertificateData: admin.Cert, ClientKeyData: admin.Key})
}

// access goes straight to a pod, since the gateway would count the controller as a user.
func (k keyring) access(pod *corev1.Pod) *rest.Config {
	admin := k.pair("admin")
	return &rest.Config{
		Host: "https://" + net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(link.APIPort)),
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: link.ServerName,
			CAData:     k.pair(clusterCA).Cert,
			CertData:   admin.Cert,
			KeyData:    admin.Key,
		},
	}
}
