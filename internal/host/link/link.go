// Package link connects a hosted control plane and its workers, which share no network.
//
// Each control plane pod dials each worker through the Service of its Instance, and both ends then open streams on that
// one connection. A worker therefore needs no access to the cluster that hosts it, and its traffic never counts as use.
// After a sleep, the old connection is closed at once, and so is every stream that a kubelet would otherwise wait on.
//
// A stream starts with a line that names its purpose. The reply is an empty line, or a line with an error.
package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"dormouse.dev/dormouse/internal/pki"
)

// The addresses of a hosted cluster, which are private to it. The worker at 10.114.0.N has the pod CIDR 10.113.N.0/24.
const (
	ServiceRange      = "10.112.0.0/16"
	APIServiceAddress = "10.112.0.1"
	PodRange          = "10.113.0.0/16"
	NodeRange         = "10.114.0.0/24"
	// LocalAddress is a loopback address on every worker, where it serves DNS and its proxy to the API server.
	LocalAddress = "10.115.0.1"
	APIPort      = 6443
	// Port is the port on which a worker listens for its control plane.
	Port = 7443
	// ServerName is in every API server's certificate.
	ServerName = "kubernetes"
)

// The names and versions that both ends must agree on.
const (
	// ControlPlaneName is the common name of the only certificate that a worker accepts.
	ControlPlaneName = "dormouse:control-plane"
	// WorkersConfigMap is the ConfigMap in kube-system that lists the workers to dial, under WorkersKey.
	WorkersConfigMap = "dormouse-workers"
	WorkersKey       = "workers"
	// FormatVersion is the version of WorkerConfig and of the protocol. A worker's program is never upgraded, so both
	// can only be extended.
	FormatVersion    = 1
	WorkerConfigPath = "/etc/dormouse-worker.json"

	protocol = "dormouse-link/1"
	// These are the purposes of streams. A worker asks for one of the first two. The control plane asks for the
	// kubelet, or for an address.
	forAPI, forToken, forKubelet = "api", "token", "kubelet"
	// timeout is how long a stream waits for a worker that is waking.
	timeout = time.Minute
)

// WorkerConfig is what a worker is given at its first boot. It contains no credential for the API server.
type WorkerConfig struct {
	FormatVersion    int      `json:"formatVersion"`
	Name             string   `json:"name"`
	Labels           string   `json:"labels"`
	Taints           string   `json:"taints,omitempty"`
	ClusterAuthority []byte   `json:"clusterAuthority"`
	LinkAuthority    []byte   `json:"linkAuthority"`
	Identity         pki.Pair `json:"identity"`
}

func tlsConfig(authority []byte, identity pki.Pair) (*tls.Config, error) {
	pair, err := identity.TLS()
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		NextProtos:   []string{protocol},
		Certificates: []tls.Certificate{pair},
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}, err
}

func yamuxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.KeepAliveInterval = 10 * time.Second
	config.ConnectionWriteTimeout = 30 * time.Second
	// A stream that one end has closed is reset after this long, which unblocks a sender that nobody reads from.
	config.StreamCloseTimeout = time.Minute
	return config
}

type stream struct{ *yamux.Stream }

func (s stream) CloseWrite() error { return s.Stream.Close() }

// Close closes the stream and interrupts a pending read, which yamux's own Close does not.
func (s stream) Close() error {
	return errors.Join(s.SetReadDeadline(time.Unix(1, 0)), s.Stream.Close())
}

// readLine reads one line, a byte at a time so that it consumes nothing after that.
func (s stream) readLine() (string, error) {
	const maxLine = 1024
	_ = s.SetReadDeadline(time.Now().Add(2 * timeout))
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // It never fails.
	var line []byte
	next := make([]byte, 1)
	for len(line) < maxLine {
		if _, err := io.ReadFull(s, next); err != nil || next[0] == '\n' {
			return string(line), err
		}
		line = append(line, next[0])
	}
	return "", errors.New("the line is too long")
}

func open(session *yamux.Session, purpose string) (stream, error) {
	opened, err := session.OpenStream()
	if err != nil {
		return stream{}, err
	}
	s := stream{opened}
	if err := s.request(purpose); err != nil {
		_ = s.Close()
		return stream{}, err
	}
	return s, nil
}

// request sends the stream's purpose, and returns the peer's error if that refuses it.
func (s stream) request(purpose string) error {
	if _, err := fmt.Fprintln(s, purpose); err != nil {
		return err
	}
	refusal, err := s.readLine()
	if err != nil {
		return err
	}
	if refusal != "" {
		return errors.New(refusal)
	}
	return nil
}
