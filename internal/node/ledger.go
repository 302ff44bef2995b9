package node

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"dormouse.dev/dormouse/internal/gateway/inspect"
	"dormouse.dev/dormouse/internal/power/control"
)

const (
	// firstByteTimeout is how long a new connection has to show that it carries a passive request. After that it is use.
	firstByteTimeout = time.Second
	// ownTTL is the time to live of a packet that the node itself has sent. One that it has forwarded has less.
	ownTTL = 64
	// addressLag is how long a pod may use the network before the controller has named its address.
	addressLag = time.Minute

	// The limits keep a pod's ledger small, whatever is sent to the pod. Beyond them, everything counts as use.
	maxUsers = 64
	maxFlows = 1024
)

// policy says what counts as use of one pod.
type policy struct {
	control.WatchedPod
	requests *inspect.Rules
	// inside has the addresses whose traffic is not use.
	inside []netip.Addr
	// node has the node's own addresses, from which the kubelet probes.
	node []netip.Addr
}

// ledger records who has used one pod. It decides from packets and sockets that it is given, and reads nothing itself.
type ledger struct {
	policy
	listening []uint16
	// sawHTTP has the ports on which a plain HTTP request has arrived.
	sawHTTP map[uint16]bool
	uses    map[control.PodUser]span
	// opened has the connections that have sent nothing yet, with the time at which each began.
	opened map[flow]time.Time
	// passive has the connections whose latest request was not use.
	passive map[flow]bool
}

type span struct{ first, last time.Time }

func newLedger() *ledger {
	return &ledger{
		sawHTTP: map[uint16]bool{},
		uses:    map[control.PodUser]span{},
		opened:  map[flow]time.Time{},
		passive: map[flow]bool{},
	}
}

// setPolicy also takes back the use of a new pod of the group, which may have connected before its address was known.
func (l *ledger) setPolicy(next policy, now time.Time) {
	l.policy = next
	maps.DeleteFunc(l.uses, func(user control.PodUser, used span) bool {
		return slices.Contains(l.inside, user.Address) && now.Sub(used.first) < addressLag
	})
}

// ports returns those on which traffic can be use.
func (l *ledger) ports() []uint16 {
	return slices.DeleteFunc(slices.Clone(l.listening), func(port uint16) bool { return slices.Contains(l.PassivePorts, port) })
}

// concerns reports whether a connection leads from outside to a port on which traffic can be use.
func (l *ledger) concerns(f flow) bool {
	return slices.Contains(l.listening, f.port) &&
		!slices.Contains(l.PassivePorts, f.port) &&
		!slices.Contains(l.inside, f.client.Addr()) &&
		!f.client.Addr().IsLoopback()
}

func (l *ledger) speaksHTTP(port uint16) bool {
	return l.sawHTTP[port] || slices.Contains(l.HTTPPorts, port)
}

// needsBytes reports whether a connection is use only once its client has sent something. Load balancers and the kubelet
// check ports by connecting. But from anyone else, a connection may be for a protocol in which the server speaks first.
func (l *ledger) needsBytes(f flow) bool {
	return l.speaksHTTP(f.port) || slices.Contains(l.node, f.client.Addr())
}

// addPacket reports whether a packet is use. If so, the caller must call addUse.
func (l *ledger) addPacket(p packet, now time.Time) (isUse bool) {
	if !l.concerns(p.flow) {
		return false
	}
	if len(p.payload) == 0 {
		if !p.opens || l.needsBytes(p.flow) {
			return false
		}
		if len(l.opened) >= maxFlows {
			return true
		}
		l.opened[p.flow] = now
		return false
	}

	delete(l.opened, p.flow)
	isHTTP, isPassive := inspect.Classify(l.requests, p.payload)
	if isHTTP {
		l.sawHTTP[p.port] = true
	} else {
		isPassive = p.ttl == ownTTL && slices.Contains(l.node, p.client.Addr()) && slices.Contains(l.ProbePorts, p.port)
	}
	if !isPassive || len(l.passive) >= maxFlows {
		return true
	}
	l.passive[p.flow] = true
	return false
}

// addUse records that user was active at a time, which may be a little in the future.
func (l *ledger) addUse(user control.PodUser, at time.Time) {
	used, known := l.uses[user]
	if !known {
		l.makeRoom()
		used.first = at
	}
	if at.After(used.last) {
		used.last = at
	}
	l.uses[user] = used
}

// makeRoom merges the oldest user into the unnamed one, if the ledger is full.
func (l *ledger) makeRoom() {
	if len(l.uses) < maxUsers {
		return
	}
	var unnamed, oldest control.PodUser
	for user, used := range l.uses {
		if user != unnamed && (oldest == unnamed || used.last.Before(l.uses[oldest].last)) {
			oldest = user
		}
	}
	if l.uses[oldest].last.After(l.uses[unnamed].last) {
		l.uses[unnamed] = l.uses[oldest]
	}
	delete(l.uses, oldest)
}

// forgetFlowsOf is for a client whose packets will go unseen for a while. Its connections may then carry anything.
func (l *ledger) forgetFlowsOf(matches func(netip.Addr) bool) {
	maps.DeleteFunc(l.passive, func(f flow, _ bool) bool { return matches(f.client.Addr()) })
	maps.DeleteFunc(l.opened, func(f flow, _ time.Time) bool { return matches(f.client.Addr()) })
}

// settleOpened counts the connections that have sent nothing for too long.
func (l *ledger) settleOpened(now time.Time) {
	for f, at := range l.opened {
		if now.Sub(at) < firstByteTimeout {
			continue
		}
		delete(l.opened, f)
		if l.concerns(f) && !l.needsBytes(f) {
			l.addUse(control.PodUser{Address: f.client.Addr()}, at)
		}
	}
}

// addConnections records the traffic of the pod's open connections, which shows what it has sent as well. It returns how
// many of them each user has in use, and whether any could carry more use without another packet arriving.
func (l *ledger) addConnections(connections []socket, now time.Time) (open map[control.PodUser]int, mayContinue bool) {
	open = map[control.PodUser]int{}
	stillPassive := map[flow]bool{}
	for _, connection := range connections {
		f := flow{client: connection.remote, port: connection.local.Port()}
		if l.passive[f] {
			stillPassive[f] = true
			continue
		}
		if !l.concerns(f) || connection.received == 0 && l.needsBytes(f) {
			continue
		}
		mayContinue = true
		if _, isNew := l.opened[f]; isNew {
			continue
		}
		user := control.PodUser{Address: f.client.Addr()}
		l.addUse(user, now.Add(-connection.silentFor()))
		// An HTTP connection between two requests is not in use. Proxies keep those open for a long time.
		if !l.speaksHTTP(f.port) || connection.awaitsAnswer() {
			open[user]++
		}
	}
	l.passive = stillPassive
	return open, mayContinue
}

// report lists the uses. A connection that has yet to show what it is counts as open, so that no sleep cuts it off.
func (l *ledger) report(open map[control.PodUser]int, now time.Time) (uses []control.Use) {
	for user, used := range l.uses {
		uses = append(uses, control.Use{PodUser: user, Open: open[user], IdleFor: max(0, now.Sub(used.last))})
	}
	for f := range l.opened {
		uses = append(uses, control.Use{PodUser: control.PodUser{Address: f.client.Addr()}, Open: 1})
		break
	}
	return uses
}

// socket is one TCP socket of a pod.
type socket struct {
	local, remote netip.AddrPort
	uid, inode    uint32
	// received and sent count bytes.
	received, sent uint64
	// sinceReceived and sinceSent are the times since data last passed.
	sinceReceived, sinceSent time.Duration
}

func (s socket) silentFor() time.Duration { return min(s.sinceReceived, s.sinceSent) }

// awaitsAnswer reports whether the client was the last to send.
func (s socket) awaitsAnswer() bool { return s.sent == 0 || s.sinceReceived < s.sinceSent }
