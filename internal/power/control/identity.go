package control

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/pki"
)

const (
	// IdentitySecret names the Secret with the key pair that both ends use to prove that they are Dormouse. The chart
	// creates it empty, so that no key is ever part of a rendered manifest.
	IdentitySecret = "dormouse-identity"
	identityName   = "gateway.dormouse.dev"
)

// LoadIdentity returns a TLS configuration that serves for both client and server. The first process to call it
// generates the key.
func LoadIdentity(ctx context.Context, live client.Client, namespace string) (*tls.Config, error) {
	var pair pki.Pair
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		var secret corev1.Secret
		if err := live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: IdentitySecret}, &secret); err != nil {
			return err
		}
		pair = pki.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
		if len(pair.Key) > 0 {
			return nil
		}
		pair, err = pki.NewAuthority(pki.Subject{Name: identityName, Hosts: []string{identityName}})
		if err != nil {
			return err
		}
		secret.Data = map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key}
		return live.Update(ctx, &secret)
	})
	if err != nil {
		return nil, fmt.Errorf("loading the Secret %s/%s, which the chart creates: %w", namespace, IdentitySecret, err)
	}
	certificate, err := pair.TLS()
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s is damaged (%w); remove its data, then restart the controller and the gateway",
			namespace, IdentitySecret, err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate.Leaf)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate},
		RootCAs: trusted, ServerName: identityName,
		ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
