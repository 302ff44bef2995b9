//go:build linux

package gateway

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/gateway/relay"
)

const (
	// browserTimeout is how long a browser is held before it gets the waiting page. A quicker wake needs no page and no
	// reload.
	browserTimeout = 2 * time.Second
	// maxRequestHead is how many bytes of a request are inspected. A request with longer headers is held like any
	// other.
	maxRequestHead = 16 << 10
)

var errBrowserWaiting = errors.New("a browser has waited long enough")

// withBrowserTimeout returns a context that ends after browserTimeout if client is a browser that is loading a page.
func withBrowserTimeout(ctx context.Context, client net.Conn) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(browserTimeout, func() {
		if isPageLoad(relay.Peek(client, maxRequestHead)) {
			cancel(errBrowserWaiting)
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// isPageLoad reports whether a request is a browser's navigation, whose response is displayed and which is safe to
// repeat.
func isPageLoad(head []byte) bool {
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return false
	}
	mode := request.Header.Get("Sec-Fetch-Mode")
	return request.Method == http.MethodGet && request.Header.Get("Upgrade") == "" &&
		strings.HasPrefix(request.Header.Get("Accept"), "text/html") && (mode == "" || mode == "navigate")
}

// refusalFromContext returns the refusal for a held connection whose context has ended.
func refusalFromContext(ctx context.Context) refusal {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errBrowserWaiting):
		return refusedWaitingPage
	case errors.Is(cause, errClientLeft):
		return refusedClientLeft
	case errors.Is(cause, errEvicted):
		return refusedHeldLimit
	}
	return refusedHoldTimeout
}
