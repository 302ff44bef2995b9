package pki

import (
	"crypto/x509"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// TrustPublicRoots installs the bundled public CA certificates if the image has none, as Dormouse's own image does not.
// The usual blank import of x509roots/fallback would parse them at the start of every command and server in this
// binary.
func TrustPublicRoots() {
	if system, err := x509.SystemCertPool(); err == nil && !system.Equal(x509.NewCertPool()) {
		return
	}
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCertWithConstraint(certificate, root.Constraint)
		}
	}
	x509.SetFallbackRoots(pool)
}
