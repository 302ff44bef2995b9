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
	// browserTimeout spares a quick wake the page, and its reload.
	browserTimeout = 2 * time.Second
	// maxRequestHead bounds what is looked at. A longer request is held like any other.
	maxRequestHead = 16 << 10
)

// waitingPage has no script, and says nothing of its target: anyone whom an ingress admits may see it.
const waitingPage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="1">
<title>Waking up</title>
<body style="margin: 0; min-height: 100vh; display: grid; place-content: center; text-align: center; font-family: system-ui, sans-serif">
<h1>Waking up</h1>
<p>This service sleeps when nobody uses it. The page loads by itself once it is ready.</p>
</body>
</html>
`

var errBrowserWaiting = errors.New("a browser has waited long enough")

// cutShortForBrowser returns a context that ends early if client turns out to be a browser that is loading a page.
func cutShortForBrowser(ctx context.Context, client net.Conn) (context.Context, func()) {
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

// isPageLoad reports whether a request is one that a browser shows, and can repeat with no harm.
func isPageLoad(head []byte) bool {
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return false
	}
	mode := request.Header.Get("Sec-Fetch-Mode")
	return request.Method == http.MethodGet && request.Header.Get("Upgrade") == "" &&
		strings.HasPrefix(request.Header.Get("Accept"), "text/html") && (mode == "" || mode == "navigate")
}

// outOfTime says why a hold's context has ended.
func outOfTime(ctx context.Context) refusal {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errBrowserWaiting):
		return refusedWaitingPage
	case errors.Is(cause, errClientLeft):
		return refusedClientLeft
	case errors.Is(cause, errGaveWay):
		return refusedHeldLimit
	}
	return refusedHoldTimeout
}
