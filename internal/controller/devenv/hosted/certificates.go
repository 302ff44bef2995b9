package hosted

import (
	"bytes"
	"context"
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
	// keysDir is where pods mount the authorities Secret and the certificates Secret.
	keysDir = "/etc/kubernetes"
)

// The names of the key pairs that last as long as the cluster.
const (
	clusterCA = "ca"
	etcdCA    = "etcd-ca"
	proxyCA   = "front-proxy-ca"
	linkCA    = "link-ca"
	// serviceAccounts signs ServiceAccount tokens, so only its key matters.
	serviceAccounts = "service-accounts"
)

// keyring is the data of the authorities and certificates Secrets. A pair is stored as NAME.crt and NAME.key.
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

// dataMissing returns the problem to report when a child that cannot be recreated does not exist. It returns nil if the
// cluster has never run, in which case the child may be created.
func (c *cluster) dataMissing(what string) error {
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
		if err := c.dataMissing("Secret " + c.authoritiesName()); err != nil {
			return nil, err
		}
		keys := keyring{}
		for _, name := range []string{clusterCA, etcdCA, proxyCA, linkCA, serviceAccounts} {
			pair, err := pki.NewAuthority(pki.Subject{Name: c.Name + "-" + name})
			if err != nil {
				return nil, err
			}
			keys.put(name, pair)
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

// egress routes every connection that the API server opens, except those to etcd, through the link. This keeps a
// Devenv's users from pointing the API server at the host cluster's network.
const egress = `{"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": [
  {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "SOCKET"}}}},
  {"name": "controlplane", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "SOCKET"}}}}]}`

// applyCertificates issues the leaf certificates, and renews each once two thirds of its lifetime have passed. Every
// component reloads its certificates, so no pod is restarted.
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
	server := &clientcmdapi.Cluster{
		Server:               fmt.Sprintf("https://%s:%d", link.ServerName, link.APIPort),
		CertificateAuthority: certPath(clusterCA),
	}
	for _, name := range controllerPrograms {
		user := &clientcmdapi.AuthInfo{ClientCertificate: certPath(name), ClientKey: keyPath(name)}
		keys[name+".kubeconfig"], err = kube.Kubeconfig(name, server, name, user)
		if err != nil {
			return nil, err
		}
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
	server := &clientcmdapi.Cluster{
		Server:                   "https://" + env.Name + "." + env.Namespace + ".svc",
		CertificateAuthorityData: bytes.Clone(k.pair(clusterCA).Cert),
	}
	user := &clientcmdapi.AuthInfo{ClientCertificateData: admin.Cert, ClientKeyData: admin.Key}
	return kube.Kubeconfig(env.Name, server, env.Name, user)
}

// access returns admin credentials that connect directly to pod. Through the gateway, the controller's own requests
// would count as use and keep the cluster awake.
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
