package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// The routes of an agent's HTTP server. Only the controller and the gateways may use the first three.
const (
	SecretsPattern = "PUT /v1/instances/{id}/secrets"
	// PortPattern is a WebSocket to a guest's port. It answers 502 if the guest refuses, and 503 if it is not there.
	PortPattern = "GET /v1/instances/{id}/ports/{port}"
	// CopyPattern is the host's copy of an Instance, a Disk or a Snapshot. GET reads that, and PUT stores what another host has
	// given. DELETE removes it, unless it is the one that counts.
	CopyPattern = "/v1/copies/{resource}/{namespace}/{name}/{id}"
	// AccessPattern is a WebSocket for a user. The request has either the user's bearer token, or a UserHeader set by a
	// gateway.
	AccessPattern = "GET /v1/namespaces/{namespace}/{resource}/{name}/{access}"
	// UserHeader carries a User, as JSON.
	UserHeader = "Dormouse-User"
	// AgentName is in the certificate of every agent.
	AgentName = "agent.dormouse.dev"
)

// User is someone whose Tunnel a gateway has checked.
type User struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups,omitempty"`
}

// CertificateOf returns the public certificate of an identity, in PEM.
func CertificateOf(identity *tls.Config) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: identity.Certificates[0].Leaf.Raw}))
}

// Agent is an HTTP client for one Fleet's agent. It trusts only the certificate in that Fleet's status.
type Agent struct {
	*http.Client
	URL *url.URL
}

// AgentOf returns a client for the agent of fleet.
func AgentOf(fleet *v1alpha1.Fleet, identity *tls.Config) Agent {
	secure := identity.Clone()
	secure.ServerName = AgentName
	secure.RootCAs = x509.NewCertPool()
	secure.RootCAs.AppendCertsFromPEM([]byte(fleet.Status.Certificate))
	return Agent{
		URL: &url.URL{Scheme: "https", Host: net.JoinHostPort(fleet.Address(), strconv.Itoa(int(fleet.Status.Port))), Path: "/v1"},
		Client: &http.Client{
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				TLSClientConfig:       secure,
				DialContext:           (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
				TLSHandshakeTimeout:   5 * time.Second,
				ResponseHeaderTimeout: 15 * time.Second,
				IdleConnTimeout:       time.Second,
			},
		},
	}
}

// SendSecrets sends the agent the values that one of its Instances needs from Secrets.
func (a Agent) SendSecrets(ctx context.Context, instance types.UID, secrets v1alpha1.InstanceSecrets) error {
	body, err := json.Marshal(secrets)
	if err != nil {
		return err
	}
	response, err := a.call(ctx, http.MethodPut, a.URL.JoinPath("instances", string(instance), "secrets"), bytes.NewReader(body))
	if err != nil {
		return err
	}
	return response.Close()
}

// call returns the body of a response that reports success.
func (a Agent) call(ctx context.Context, method string, to *url.URL, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, to.String(), body)
	if err != nil {
		return nil, err
	}
	response, err := a.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		detail, _ := io.ReadAll(io.LimitReader(response.Body, 256))
		return nil, fmt.Errorf("the agent answers %s: %s", response.Status, bytes.TrimSpace(detail))
	}
	return response.Body, nil
}

// Copy names the files that a host has of an object.
type Copy struct {
	// Resource is instances, disks or snapshots.
	Resource string
	Key      types.NamespacedName
	ID       types.UID
}

func (a Agent) urlOf(c Copy) *url.URL {
	return a.URL.JoinPath("copies", c.Resource, c.Key.Namespace, c.Key.Name, string(c.ID))
}

// SendTo returns once another agent's host has the copy too, whole and durably. The data passes through the caller, since agents do
// not trust each other.
func (a Agent) SendTo(ctx context.Context, other Agent, c Copy) error {
	data, err := a.call(ctx, http.MethodGet, a.urlOf(c), nil)
	if err != nil {
		return err
	}
	defer data.Close()
	// The answer comes only when all of it is on the disk.
	patient := other.Transport.(*http.Transport).Clone()
	patient.ResponseHeaderTimeout = 10 * time.Minute
	other.Client = &http.Client{Transport: patient, CheckRedirect: other.CheckRedirect}
	response, err := other.call(ctx, http.MethodPut, other.urlOf(c), data)
	if err != nil {
		return err
	}
	return response.Close()
}

// Remove returns once the host has no such copy.
func (a Agent) Remove(ctx context.Context, c Copy) error {
	response, err := a.call(ctx, http.MethodDelete, a.urlOf(c), nil)
	if err != nil {
		return err
	}
	return response.Close()
}
