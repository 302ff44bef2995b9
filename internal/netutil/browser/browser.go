// Package browser makes HTTP requests that find their server as a browser's would.
package browser

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// Client returns a client that makes a new connection for each request. Like browsers and curl, and unlike some resolvers, it
// takes every name under localhost for this machine.
func Client() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		Proxy: func(request *http.Request) (*url.URL, error) {
			if isLocal(request.URL.Hostname()) {
				return nil, nil
			}
			return http.ProxyFromEnvironment(request)
		},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if host, port, err := net.SplitHostPort(address); err == nil && isLocal(host) {
				address = net.JoinHostPort("127.0.0.1", port)
			}
			return (&net.Dialer{}).DialContext(ctx, network, address)
		},
	}}
}

func isLocal(host string) bool { return strings.HasSuffix(host, ".localhost") }
