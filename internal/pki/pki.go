// Package pki makes certificate authorities and the certificates that they sign.
package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

const (
	// AuthorityLife is how long a certificate authority is valid. It is long enough never to need renewal.
	AuthorityLife = 20 * 365 * 24 * time.Hour
	leafLife      = 365 * 24 * time.Hour
	// clockSlack lets a peer whose clock is behind accept a new certificate.
	clockSlack = time.Hour
)

// Pair is a certificate and its key, both in PEM.
type Pair struct {
	Cert []byte `json:"cert"`
	Key  []byte `json:"key"`
}

// Subject describes whom a certificate is for. Every certificate is valid for both client and server authentication.
type Subject struct {
	Name   string
	Groups []string
	// Hosts are the DNS names and addresses that it may serve.
	Hosts []string
	// Life is how long a certificate from Issue is valid. It defaults to a year.
	Life time.Duration
}

// NewAuthority returns a self-signed pair that can sign others, and can also be used directly as a TLS certificate.
func NewAuthority(subject Subject) (Pair, error) {
	template := subject.template(AuthorityLife)
	template.IsCA = true
	template.BasicConstraintsValid = true
	template.KeyUsage |= x509.KeyUsageCertSign
	return sign(template, nil)
}

// Issue returns a new pair that authority has signed.
func Issue(authority Pair, subject Subject) (Pair, error) {
	parent, err := authority.TLS()
	if err != nil {
		return Pair{}, fmt.Errorf("reading the authority: %w", err)
	}
	return sign(subject.template(cmp.Or(subject.Life, leafLife)), &parent)
}

// TLS parses the pair.
func (p Pair) TLS() (tls.Certificate, error) {
	return tls.X509KeyPair(p.Cert, p.Key)
}

// Left returns how much longer the certificate is valid, or zero if the pair cannot be parsed.
func (p Pair) Left(now time.Time) time.Duration {
	parsed, err := p.TLS()
	if err != nil {
		return 0
	}
	return parsed.Leaf.NotAfter.Sub(now)
}

func (s Subject) template(life time.Duration) *x509.Certificate {
	now := time.Now()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: s.Name, Organization: s.Groups},
		NotBefore:   now.Add(-clockSlack),
		NotAfter:    now.Add(life),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range s.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func sign(template *x509.Certificate, parent *tls.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return Pair{}, fmt.Errorf("signing for %s: %w", template.Subject.CommonName, err)
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	return Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
