//go:build linux

package gateway

import (
	"fmt"
	"io"
	"net"
	"time"

	"dormouse.dev/dormouse/internal/gateway/relay"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

// refusal is the reason that a connection was not served, or "" if it was. It is also the value of a metric's label.
type refusal string

const (
	refusedDenied          refusal = "denied"
	refusedPassive         refusal = "passive"
	refusedPortCheck       refusal = "port_check"
	refusedClientLeft      refusal = "client_left"
	refusedStopped         refusal = "stopped"
	refusedStartFailed     refusal = "start_failed"
	refusedNotReady        refusal = "not_ready"
	refusedHoldTimeout     refusal = "hold_timeout"
	refusedWaitingPage     refusal = "waiting_page"
	refusedHeldLimit       refusal = "held_limit"
	refusedWakeLimit       refusal = "wake_limit"
	refusedConnectionLimit refusal = "connection_limit"
	refusedMalformed       refusal = "malformed"
	refusedInternal        refusal = "internal_error"
)

// explanations has the text that an HTTP client is told for each refusal, or "" if its connection is just reset. The
// client may be anyone whom an Ingress admits, so the details are only in the target's status.
var explanations = map[refusal]string{
	refusedDenied: "", refusedPassive: "", refusedPortCheck: "", refusedClientLeft: "",
	refusedConnectionLimit: "", refusedMalformed: "", refusedInternal: "",
	refusedStopped:     "it is suspended",
	refusedStartFailed: "it cannot start",
	refusedNotReady:    "it is not ready",
	refusedHoldTimeout: "it did not wake in time",
	refusedWaitingPage: "it is waking",
	refusedHeldLimit:   "too many connections are waiting for it",
	refusedWakeLimit:   "too much else in its namespace is waking",
}

// refuse closes client. An HTTP client gets a 503 response if the refusal has an explanation. Any other gets a reset.
func (c *connection) refuse(client net.Conn, why refusal) {
	if !c.port.HTTP || explanations[why] == "" {
		relay.Reset(client)
		return
	}
	format := "plain"
	body := "This service is unavailable: " + explanations[why] + ". Its owner can learn more from dormouse status.\n"
	if why == refusedWaitingPage {
		format = "html"
		body = c.renderWaitingPage(c.target.view.Load())
	}
	respond(client, fmt.Sprintf("HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/%s; charset=utf-8\r\nContent-Length: %d\r\n"+
		"Cache-Control: no-store\r\nRetry-After: 10\r\nConnection: close\r\n\r\n%s", format, len(body), body))
}

// respond sends an HTTP client the gateway's own response, and closes it.
func respond(client net.Conn, response string) {
	defer client.Close()
	_ = client.SetDeadline(time.Now().Add(time.Second))
	// Wait for the request to begin. Some clients treat a response that arrives before their request as a broken
	// connection.
	_, _ = client.Read(make([]byte, 1))
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(client, response)
	// Drain the request. Closing with unread bytes would send a reset, which can overtake the response.
	half, ok := client.(pipe.HalfCloser)
	if !ok {
		return
	}
	if err := half.CloseWrite(); err == nil {
		_, _ = io.Copy(io.Discard, client)
	}
}
