// Package link joins a hosted control plane and its workers, which share no network.
//
// Each control plane pod dials each worker, through the Service of its Instance, and both ends then open streams on that
// one connection. So a worker needs no way to the cluster that hosts it, and its traffic never counts as use. After a
// sleep the old connection is gone at once, and with it every stream that a kubelet would otherwise wait on.
//
// A stream starts with a line that says what it is for, which is answered with an empty line or a refusal.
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

// A cluster's addresses. They mean nothing outside it. The worker at 10.114.0.N has the pods of 10.113.N.0/24.
const (
	ServiceRange      = "10.112.0.0/16"
	APIServiceAddress = "10.112.0.1"
	PodRange          = "10.113.0.0/16"
	NodeRange         = "10.114.0.0/24"
	// LocalAddress is each worker's own, and has its DNS and its end of the way to the API server.
	LocalAddress = "10.115.0.1"
	APIPort      = 6443
	// Port is where a worker waits for its control plane.
	Port = 7443
	// ServerName is in every API server's certificate.
	ServerName = "kubernetes"
)

// What the two ends agree on.
const (
	// ControlPlaneName is in the only certificate that a worker admits.
	ControlPlaneName = "dormouse:control-plane"
	// WorkersConfigMap, in kube-system, has the names to dial under WorkersKey.
	WorkersConfigMap = "dormouse-workers"
	WorkersKey       = "workers"
	// FormatVersion is that of WorkerConfig and of protocol. A worker keeps its program for life, so both can only grow.
	FormatVersion    = 1
	WorkerConfigPath = "/etc/dormouse-worker.json"

	protocol = "dormouse-link/1"
	// A worker asks for one of the first two. The control plane asks for its kubelet, or for an address.
	forAPI, forToken, forKubelet = "api", "token", "kubelet"
	// timeout is how long a stream waits for a worker that is waking.
	timeout = time.Minute
)

// WorkerConfig is what a worker is given at its first boot. None of it opens the API server.
type WorkerConfig struct {
	FormatVersion    int      `json:"formatVersion"`
	Name             string   `json:"name"`
	Labels           string   `json:"labels"`
	Taints           string   `json:"taints,omitempty"`
	ClusterAuthority []byte   `json:"clusterAuthority"`
	LinkAuthority    []byte   `json:"linkAuthority"`
	Identity         pki.Pair `json:"identity"`
}

func secure(authority []byte, identity pki.Pair) (*tls.Config, error) {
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

func multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	// A stream that one end has closed is reset after that long, which frees a sender that nobody reads.
	config.LogOutput = io.Discard
	config.KeepAliveInterval = 10 * time.Second
	config.ConnectionWriteTimeout = 30 * time.Second
	config.StreamCloseTimeout = time.Minute
	return config
}

type stream struct{ *yamux.Stream }

func (s stream) CloseWrite() error { return s.Stream.Close() }

// Close also ends a read, which yamux's own does not.
func (s stream) Close() error {
	return errors.Join(s.SetReadDeadline(time.Unix(1, 0)), s.Stream.Close())
}

// readLine reads no byte past the line.
func (s stream) readLine() (string, error) {
	const maxLine = 1024
	_ = s.SetReadDeadline(time.Now().Add(2 * timeout))
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // It never fails.
	var line []byte
	for next := make([]byte, 1); len(line) < maxLine; line = append(line, next[0]) {
		if _, err := io.ReadFull(s, next); err != nil || next[0] == '\n' {
			return string(line), err
		}
	}
	return "", errors.New("the line is too long")
}

func open(session *yamux.Session, purpose string) (stream, error) {
	opened, err := session.OpenStream()
	if err != nil {
		return stream{}, err
	}
	s, refusal := stream{opened}, ""
	_, err = fmt.Fprintln(s, purpose)
	if err == nil {
		refusal, err = s.readLine()
	}
	if err == nil && refusal != "" {
		err = errors.New(refusal)
	}
	if err != nil {
		_ = s.Close()
	}
	return s, err
}
