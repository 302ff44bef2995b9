//go:build linux

package kit

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"
	"github.com/oauth2-proxy/mockoidc"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// ConsoleValues give a plane the shared console's roles and policies.
const ConsoleValues = "--set=console.enabled=true,console.url=https://console.example.com,console.oidc.issuer=https://id.example.com,console.oidc.clientID=x"

// SharedConsole is replicas of the shared console, behind a proxy that takes them in turn.
type SharedConsole struct {
	URL      string
	Provider *Provider
	Replicas []*process.Server
	// Addresses are those of the replicas.
	Addresses []string
	proxy     *httptest.Server
}

// StartSharedConsole runs replicas under the chart's account, with a provider of their own.
func (p *Plane) StartSharedConsole(ctx context.Context, replicas int, args ...string) (*SharedConsole, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", sandbox.NextAddress().String()+":0")
	if err != nil {
		return nil, err
	}
	c := &SharedConsole{}
	c.Provider, err = StartProvider(listener)
	if err != nil {
		return nil, err
	}
	var turn atomic.Int64
	c.proxy = httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		request.Out.URL.Scheme = "http"
		request.Out.URL.Host = c.Addresses[int(turn.Add(1))%len(c.Addresses)]
	}})
	c.URL = strings.Replace(c.proxy.URL, "127.0.0.1", "localhost", 1)
	kubeconfig, err := p.KubeconfigOf(ctx, "dormouse-console")
	if err != nil {
		return nil, err
	}
	for range replicas {
		address := sandbox.NextAddress().String() + ":8080"
		command := []string{
			"DORMOUSE_OIDC_CLIENT_SECRET=" + c.Provider.ClientSecret, p.Dormouse, "shared-console",
			"--kubeconfig=" + kubeconfig, "--address=" + address, "--url=" + c.URL, "--oidc-issuer=" + c.Provider.Issuer(),
			"--oidc-client-id=" + c.Provider.ClientID, "--oidc-certificate-authority=" + c.Provider.CertificateAuthority,
		}
		c.Addresses = append(c.Addresses, address)
		c.Replicas = append(c.Replicas, p.Group.Start("console-"+address, "/usr/bin/env", append(command, args...)...))
		err := Eventually(ctx, Timeout, func() error {
			_, err := Fetch(ctx, http.DefaultClient, http.MethodGet, "http://"+address+"/readyz")
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Stop ends it.
func (c *SharedConsole) Stop() {
	for _, replica := range c.Replicas {
		replica.Stop()
	}
	c.proxy.Close()
	_ = c.Provider.Shutdown()
}

// Visitor is someone who uses the shared console without a browser.
type Visitor struct {
	*http.Client
	URL, Token string
}

// SignIn goes through the provider. If that ends at an error page, the error has its text.
func (c *SharedConsole) SignIn(ctx context.Context, person mockoidc.User) (*Visitor, error) {
	c.Provider.QueueUser(person)
	jar, _ := cookiejar.New(nil)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(c.Provider.CertificateAuthority))
	visitor := &Visitor{Client: &http.Client{Jar: jar, Transport: transport}, URL: c.URL}
	text, err := Fetch(ctx, visitor.Client, http.MethodGet, c.URL+"/auth/login?return="+url.QueryEscape("/api/session"))
	if err != nil {
		return nil, err
	}
	var session struct{ Token string }
	err = json.Unmarshal([]byte(text), &session)
	visitor.Token = session.Token
	return visitor, err
}

// Call makes a request as the console's page would, with further headers given in pairs. An error has the status and the body.
func (v *Visitor) Call(ctx context.Context, method, path, body string, headers ...string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, v.URL+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+v.Token)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := v.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return string(text), err
}

// Stream opens a WebSocket as the console's page would.
func (v *Visitor) Stream(ctx context.Context, path string) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: v.Client, Subprotocols: []string{"dormouse.console.v1", v.Token}}
	conn, _, err := websocket.Dial(ctx, v.URL+path, options) //nolint:bodyclose // Dial closes it.
	if err == nil {
		conn.SetReadLimit(-1)
	}
	return conn, err
}
