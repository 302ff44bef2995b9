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

// refusal is why a connection was not served. It is a label of a metric.
type refusal string

const (
	refusedDenied          refusal = "denied"
	refusedPassive         refusal = "passive"
	refusedPortCheck       refusal = "port_check"
	refusedClientLeft      refusal = "client_left"
	refusedStopped         refusal = "stopped"
	refusedStartFailed     refusal = "start_failed"
	refusedHoldTimeout     refusal = "hold_timeout"
	refusedWaitingPage     refusal = "waiting_page"
	refusedHeldLimit       refusal = "held_limit"
	refusedWakeLimit       refusal = "wake_limit"
	refusedConnectionLimit refusal = "connection_limit"
	refusedMalformed       refusal = "malformed"
	refusedInternal        refusal = "internal_error"
)

// explanations are for HTTP clients. They may be anyone whom an ingress admits, so the details stay in status.
var explanations = map[refusal]string{
	refusedDenied: "", refusedPassive: "", refusedPortCheck: "", refusedClientLeft: "",
	refusedConnectionLimit: "", refusedMalformed: "", refusedInternal: "",
	refusedStopped:     "it is suspended",
	refusedStartFailed: "it cannot start",
	refusedHoldTimeout: "it did not wake in time",
	refusedWaitingPage: "it is waking",
	refusedHeldLimit:   "too many connections are waiting for it",
	refusedWakeLimit:   "too much else in its namespace is waking",
}

// turnAway closes client: with a 503 if it speaks HTTP and is owed a reason, else with a reset.
func turnAway(client net.Conn, why refusal, speaksHTTP bool) {
	if !speaksHTTP || explanations[why] == "" {
		relay.Reset(client)
		return
	}
	defer client.Close()
	format := "plain"
	body := "This service is unavailable: " + explanations[why] + ". Its owner can learn more from dormouse status.\n"
	if why == refusedWaitingPage {
		format, body = "html", waitingPage
	}
	_ = client.SetDeadline(time.Now().Add(time.Second))
	// Some clients take an answer that comes before their request for a fault of the connection.
	_, _ = client.Read(make([]byte, 1))
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = fmt.Fprintf(client, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/%s; charset=utf-8\r\nContent-Length: %d\r\n"+
		"Cache-Control: no-store\r\nRetry-After: 10\r\nConnection: close\r\n\r\n%s", format, len(body), body)
	// Closing with the request unread would send a reset, which can overtake the answer.
	if half, ok := client.(pipe.HalfCloser); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, client)
	}
}
