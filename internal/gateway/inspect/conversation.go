// Package inspect follows the HTTP/1 requests and responses on a connection, to tell which of them count as use.
//
// It only watches: the bytes reach the other side unchanged, whatever is made of them here. Once a connection carries
// anything that this package cannot follow with certainty, such as a WebSocket, HTTP/2, TLS or a body of doubtful length,
// it is opaque, and all of it counts as use.
package inspect

import (
	"bytes"
	"hash/maphash"
	"math"
	"net/netip"
)

// maxPipelined is how many requests may await their responses before the connection is treated as opaque.
const maxPipelined = 32

// Side is the sender of some bytes.
type Side int

// The sides.
const (
	Client Side = iota
	Server
)

// request is what matters of one request's head.
type request struct {
	// isRead is set for a method that changes nothing, and isHead for one whose response has no body.
	isRead, isHead bool
	pathMatches    bool
	agentMatches   bool
	fromBrowser    bool
	upgrades       bool
	hasBody        bool
}

// isPassive reports whether the request is no use. The gateway may answer such a request in the target's place, so it
// must be one that loses nothing by never arriving.
func (r request) isPassive() bool {
	matches := r.agentMatches || r.pathMatches && !r.fromBrowser
	return matches && r.isRead && !r.hasBody && !r.upgrades
}

// Conversation follows one connection. It is not safe for concurrent use.
type Conversation struct {
	rules   *Rules
	streams [2]stream
	opaque  bool

	// current is the request whose head is being read.
	current request
	// awaiting lists the requests whose responses have not ended, oldest first. room backs it while it has only one.
	awaiting []request
	room     [1]request
	// status is that of the response whose head is being read.
	status [3]byte
	// sawRequest is set once the head of a request has ended.
	sawRequest bool
	// used is set when bytes of an active request or of its response have passed, until TakeUse clears it.
	used bool

	// lastAgent is the hash of the latest User-Agent, and whether the rules match that.
	lastAgent struct {
		hash    uint64
		matches bool
	}

	// forwardedFor is the first entry of the current request's X-Forwarded-For header, and visitor is that of the latest
	// active request.
	forwardedFor, visitor netip.Addr
}

// New returns a Conversation for a connection that has carried nothing yet.
func New(rules *Rules) *Conversation {
	conversation := &Conversation{rules: rules}
	conversation.awaiting = conversation.room[:0]
	return conversation
}

// Idle reports whether the connection is between requests, with every response complete.
func (c *Conversation) Idle() bool {
	return !c.opaque && c.sawRequest && len(c.awaiting) == 0 && c.streams[Client].betweenMessages() && c.streams[Server].betweenMessages()
}

// Busy reports whether the connection is in use, or may be: it has an active request under way, or one that is yet to
// be classified.
func (c *Conversation) Busy() bool {
	if c.opaque || !c.sawRequest || !c.streams[Client].betweenMessages() {
		return true
	}
	for _, request := range c.awaiting {
		if !request.isPassive() {
			return true
		}
	}
	return false
}

// Classified reports whether enough has been seen to say if the connection's first request is use.
func (c *Conversation) Classified() bool { return c.opaque || c.sawRequest }

// TakeUse reports whether any bytes that count as use have passed since it was last called.
func (c *Conversation) TakeUse() bool {
	used := c.used
	c.used = false
	return used
}

// Visitor returns the client that a proxy named in the latest active request, if it named one. Anyone can send that
// header, so this is only for showing.
func (c *Conversation) Visitor() netip.Addr { return c.visitor }

// Skippable returns how many of the next bytes from a side need not be seen.
func (c *Conversation) Skippable(from Side) int64 {
	switch {
	case c.opaque:
		return math.MaxInt64
	case c.streams[from].inContent():
		return c.streams[from].remaining
	}
	return 0
}

// Skip notes that count bytes have passed unseen. There must be no more than Skippable returned.
func (c *Conversation) Skip(from Side, count int) {
	if c.opaque {
		c.used = true
		return
	}
	c.skipContent(from, count)
}

// Observe follows bytes from a side.
func (c *Conversation) Observe(from Side, data []byte) {
	stream := &c.streams[from]
	for len(data) > 0 && !c.opaque {
		switch {
		case from == Server && len(c.awaiting) == 0:
			c.opaque = true
		case stream.betweenMessages() && (data[0] < 'A' || data[0] > 'Z'):
			// Do not wait for the end of a line that a binary protocol may never send.
			c.opaque = true
		case stream.inContent():
			data = data[c.skipContent(from, len(data)):]
		default:
			line, rest, complete := stream.nextLine(data)
			data = rest
			if complete {
				c.opaque = !c.followLine(from, line)
			}
		}
	}
	c.used = c.used || c.opaque
}

func (c *Conversation) skipContent(from Side, count int) int {
	c.noteUse(from)
	count = c.streams[from].skipContent(count)
	c.endResponse(from)
	return count
}

// noteUse is called for bytes of a response, or of a request's body. A request that has a body is never passive.
func (c *Conversation) noteUse(from Side) {
	c.used = c.used || from == Client || !c.awaiting[0].isPassive()
}

// endResponse forgets the oldest request if the bytes just seen have ended its response.
func (c *Conversation) endResponse(from Side) {
	if from == Server && c.streams[Server].place == atStartLine {
		c.awaiting = c.awaiting[:copy(c.awaiting, c.awaiting[1:])]
	}
}

// followLine reports false if the connection can no longer be followed after line.
func (c *Conversation) followLine(from Side, line []byte) bool {
	stream := &c.streams[from]
	switch {
	case stream.place == atStartLine && from == Client:
		stream.beginHeaders()
		return c.requestLine(line)
	case stream.place == atStartLine:
		stream.beginHeaders()
		return c.statusLine(line)
	case stream.place == inHeaders && len(line) > 0:
		name, value, isHeader := bytes.Cut(line, []byte(":"))
		if from == Client {
			c.requestHeader(name, value)
		}
		return isHeader && isToken(name) && stream.framingHeader(name, value)
	case stream.place == inHeaders && from == Client:
		return c.endRequestHead()
	case stream.place == inHeaders:
		return c.endResponseHead()
	}
	c.noteUse(from)
	wellFormed := stream.chunkLine(line)
	c.endResponse(from)
	return wellFormed
}

// isToken rejects a name with white space at either end, which servers read in different ways.
func isToken(name []byte) bool {
	return len(name) > 0 && name[0] > ' ' && name[len(name)-1] > ' '
}

func (c *Conversation) requestLine(line []byte) bool {
	method, rest, _ := bytes.Cut(line, []byte(" "))
	target, version, _ := bytes.Cut(rest, []byte(" "))
	c.forwardedFor = netip.Addr{}
	c.current = request{
		isRead:      string(method) == "GET" || string(method) == "HEAD" || string(method) == "OPTIONS",
		isHead:      string(method) == "HEAD",
		pathMatches: c.rules.matchPath(target),
	}
	// The version of a long line was not seen. The response's will tell.
	wasCut := len(line) >= maxLine-1
	return string(method) != "CONNECT" && (wasCut || bytes.HasPrefix(version, []byte("HTTP/1.")))
}

func (c *Conversation) requestHeader(name, value []byte) {
	switch {
	case isNamed(name, "user-agent"):
		c.current.agentMatches = c.matchUserAgent(value)
	case isNamed(name, "upgrade"):
		c.current.upgrades = true
	case isNamed(name, "sec-fetch-mode"):
		c.current.fromBrowser = true
	case isNamed(name, "x-forwarded-for") && !c.forwardedFor.IsValid():
		first, _, _ := bytes.Cut(value, []byte(","))
		address, _ := netip.ParseAddr(string(bytes.TrimSpace(first)))
		// A zone may hold any text, so it is left out.
		c.forwardedFor = address.WithZone("")
	}
}

var agentSeed = maphash.MakeSeed()

// matchUserAgent remembers its latest answer. A client sends the same value with each request, and searching that for every
// rule takes as long as following all the rest of an exchange.
func (c *Conversation) matchUserAgent(value []byte) bool {
	if hash := maphash.Bytes(agentSeed, value); hash != c.lastAgent.hash {
		c.lastAgent.hash = hash
		c.lastAgent.matches = c.rules.matchUserAgent(value)
	}
	return c.lastAgent.matches
}

func (c *Conversation) endRequestHead() bool {
	stream := &c.streams[Client]
	stream.beginBody()
	c.current.hasBody = stream.place != atStartLine
	c.sawRequest = true
	c.awaiting = append(c.awaiting, c.current)
	if !c.current.isPassive() {
		c.used = true
		c.visitor = c.forwardedFor
	}
	return len(c.awaiting) <= maxPipelined
}

func (c *Conversation) statusLine(line []byte) bool {
	const beforeStatus = len("HTTP/1.1 ")
	if !bytes.HasPrefix(line, []byte("HTTP/1.")) || len(line) < beforeStatus+len(c.status) {
		return false
	}
	copy(c.status[:], line[beforeStatus:])
	return true
}

func (c *Conversation) endResponseHead() bool {
	stream := &c.streams[Server]
	c.noteUse(Server)
	switch status := string(c.status[:]); {
	case status == "101":
		return false
	case status[0] == '1':
		// An interim response, such as 100 Continue. The real one follows.
		stream.place = atStartLine
		return true
	case c.awaiting[0].isHead || status == "204" || status == "304":
		stream.place = atStartLine
	case !stream.hasLength && !stream.chunked:
		// The body lasts until the connection closes.
		stream.place = inBody
		stream.remaining = math.MaxInt64
	default:
		stream.beginBody()
	}
	c.endResponse(Server)
	return true
}

// Classify looks at bytes with which a client may have begun a request. It reports whether they hold the whole head of a
// plain HTTP request, and whether that request is passive.
func Classify(rules *Rules, sent []byte) (isHTTP, isPassive bool) {
	conversation := New(rules)
	conversation.Observe(Client, sent)
	isHTTP = conversation.sawRequest && !conversation.opaque
	return isHTTP, isHTTP && !conversation.Busy()
}
