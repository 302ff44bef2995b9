//go:build linux

package gateway

import (
	"context"
	"net"
	"time"

	"dormouse.dev/dormouse/internal/gateway/gate"
	"dormouse.dev/dormouse/internal/gateway/inspect"
	"dormouse.dev/dormouse/internal/gateway/relay"
)

const (
	// headTimeout is how long a client of an HTTP port has to show that its request is passive. After that it wakes the
	// target, as on any other port.
	headTimeout = time.Second
	// parkTimeout is how long an idle connection stays open after its target has gone to sleep. Proxies close theirs
	// sooner, and it is safer that they do, since only they know whether a request is about to be sent.
	parkTimeout = 2 * time.Hour
)

// These end a connection as a refusal does, but are none.
const (
	answeredInstead   refusal = "answered"
	closedWhileParked refusal = "closed"
)

// passiveResponse has no body, so it also suits a HEAD request, and is a valid scrape with no samples.
const passiveResponse = "HTTP/1.1 200 OK\r\n" +
	"Content-Type: text/plain; version=0.0.4\r\n" +
	"Content-Length: 0\r\n" +
	"Cache-Control: no-store\r\n" +
	"Dormouse-State: asleep\r\n" +
	"Connection: close\r\n\r\n"

// inspect has link tell passive requests from active ones, if the port speaks HTTP.
func (c *connection) inspect(link *relay.Link) {
	if c.port.HTTP {
		link.Inspect(c.target.view.Load().requests)
		c.link = link
	}
}

// awaitNextRequest keeps an idle keep-alive connection open while its target sleeps, until the client sends again. Closing
// it instead would lose a request that was already on its way.
func (c *connection) awaitNextRequest(client net.Conn) refusal {
	ctx, cancel := context.WithTimeout(c.target.accepting, parkTimeout)
	defer cancel()
	if relay.AwaitBytes(ctx, client, 1, nil) != nil {
		return closedWhileParked
	}
	if !c.admit(c.target.view.Load()) {
		c.reportRefusal()
		return refusedDenied
	}
	return ""
}

// nextRequestIsPassive looks at the head of the client's request, and leaves it unread. It also notes the visitor whom a
// proxy names there.
func (c *connection) nextRequestIsPassive(ctx context.Context, client net.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	var conversation *inspect.Conversation
	err := relay.AwaitBytes(ctx, client, maxRequestHead, func(sent []byte) bool {
		conversation = inspect.New(c.target.view.Load().requests)
		conversation.Observe(inspect.Client, sent)
		return conversation.Classified()
	})
	if err != nil || conversation == nil {
		return false
	}
	c.session.Visitor = conversation.Visitor()
	return !conversation.Busy()
}

// answerInstead decides what a passive request gets when no backend can answer it. A target that is asleep or waking is
// healthy, and a load balancer must keep sending it visitors. One that is down for any other reason is not.
func (c *connection) answerInstead() refusal {
	view := c.target.view.Load()
	wake := view.Spec.LastWake
	switch state, _ := c.target.gate.State(); {
	case state == gate.Stopped:
		return refusedStopped
	case state == gate.Closed:
		return answeredInstead
	case view.hasFailed(c.port):
		return refusedStartFailed
	case wake != nil && time.Since(wake.Time.Time) < view.holdTimeout:
		return answeredInstead
	}
	return refusedNotReady
}
