//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// servePulls is an HTTP proxy that listens in the node and dials from the host.
// It listens on the node's loopback address, so containerd can use it and pods cannot.
func servePulls(ctx context.Context, network netns.Namespace, offline bool) error {
	var listener net.Listener
	for {
		var err error
		listener, err = network.Listen(ctx, "tcp", node.PullProxyAddress)
		if err == nil {
			break
		}
		// The node has yet to bring its loopback interface up.
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollInterval):
		}
	}
	server := &http.Server{Handler: newPullProxy(offline), ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func newPullProxy(offline bool) http.Handler {
	plain := &httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		request.Out.URL.Host = fromHost(request.In.URL)
	}}
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if offline && request.URL.Hostname() != node.HostName {
			http.Error(response, "the local cluster is offline, so it pulls only from "+node.HostName, http.StatusForbidden)
			return
		}
		if request.Method != http.MethodConnect {
			plain.ServeHTTP(response, request)
			return
		}
		// If the user has an HTTP proxy, forward the whole CONNECT request to it, and let it respond.
		address := fromHost(request.URL)
		upstream, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
		if upstream != nil && upstream.Scheme != "http" {
			// Speaking plain HTTP to it would show its password to the network.
			refusal := "the local cluster pulls only through an http:// proxy; set HTTPS_PROXY to one, or use dormouse image load"
			http.Error(response, refusal, http.StatusBadGateway)
			return
		}
		if upstream != nil {
			address = net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), "80"))
		}
		server, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(request.Context(), "tcp", address)
		if err != nil {
			http.Error(response, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(response).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		if upstream != nil {
			if password, ok := upstream.User.Password(); ok {
				request.Header.Set(
					"Proxy-Authorization",
					"Basic "+base64.StdEncoding.EncodeToString([]byte(upstream.User.Username()+":"+password)),
				)
			}
			err = request.Write(server)
		} else {
			_, err = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		}
		if err == nil {
			pipe.Join(client, server)
		}
	})
}

func fromHost(target *url.URL) string {
	if target.Hostname() != node.HostName {
		return target.Host
	}
	return strings.Replace(target.Host, node.HostName, "127.0.0.1", 1)
}
