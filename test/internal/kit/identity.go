//go:build linux

package kit

import (
	"crypto/tls"
	"net"

	"github.com/oauth2-proxy/mockoidc"
	"k8s.io/client-go/util/cert"
)

// Provider is oauth2-proxy's OpenID Connect provider for tests. It has no form: it signs in the next person of its queue.
type Provider struct {
	*mockoidc.MockOIDC
	// CertificateAuthority is in PEM.
	CertificateAuthority string
	TLS                  *tls.Config
}

// StartProvider serves over TLS at the listener's address.
func StartProvider(listener net.Listener) (*Provider, error) {
	host, _, _ := net.SplitHostPort(listener.Addr().String())
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	mock, err := mockoidc.NewServer(nil)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	return &Provider{mock, string(chain), config}, mock.Start(tls.NewListener(listener, config), config)
}

// Person returns someone for a provider's queue, whose name in the cluster is oidc:NAME@example.com.
func Person(name string, groups ...string) *mockoidc.MockUser {
	return &mockoidc.MockUser{Subject: name, Email: name + "@example.com", EmailVerified: true, Groups: groups}
}
