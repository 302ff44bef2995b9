package node

import (
	"net/netip"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/gateway/inspect"
	"dormouse.dev/dormouse/internal/power/control"
)

const (
	webPort, databasePort, metricsPort, securePort, unmarkedPort = 80, 5432, 9090, 8443, 3000

	visit  = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n"
	scrape = "GET /metrics HTTP/1.1\r\nHost: shop\r\n\r\n"
	hello  = "\x16\x03\x01"
)

var (
	visitor = netip.MustParseAddr("10.0.0.7")
	sibling = netip.MustParseAddr("10.0.0.8")
	kubelet = netip.MustParseAddr("10.0.0.1")
	start   = time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
)

func newTestLedger() *ledger {
	l := newLedger()
	l.listening = []uint16{webPort, databasePort, metricsPort, securePort, unmarkedPort}
	l.policy = policy{
		WatchedPod: control.WatchedPod{HTTPPorts: []uint16{webPort}, PassivePorts: []uint16{metricsPort}, ProbePorts: []uint16{securePort}},
		requests:   inspect.CompileRules(nil),
		inside:     []netip.Addr{sibling},
		node:       []netip.Addr{kubelet},
	}
	return l
}

// connect gives the ledger a connection that sends text, or nothing, as a watcher would.
func connect(l *ledger, from netip.Addr, port uint16, ttl uint8, text string) {
	f := flow{client: netip.AddrPortFrom(from, 40000), port: port}
	for _, p := range []packet{{flow: f, ttl: ttl, opens: true}, {flow: f, ttl: ttl, payload: []byte(text)}} {
		if l.addPacket(p, start) {
			l.addUse(control.PodUser{Address: from}, start)
		}
	}
}

func TestWhichConnectionsAreUse(t *testing.T) {
	for name, c := range map[string]struct {
		from  netip.Addr
		port  uint16
		ttl   uint8
		text  string
		isUse bool
	}{
		"a visit":                              {visitor, webPort, 63, visit, true},
		"a visit from the node":                {kubelet, webPort, 64, visit, true},
		"a visit from the group":               {sibling, webPort, 63, visit, false},
		"a scrape":                             {visitor, webPort, 63, scrape, false},
		"a scrape of a port not known as HTTP": {visitor, unmarkedPort, 63, scrape, false},
		"half of a scrape":                     {visitor, webPort, 63, scrape[:20], true},
		"anything on a passive port":           {visitor, metricsPort, 63, visit, false},
		"an answer to the pod's own request":   {visitor, 50000, 63, hello, false},
		"a check of an HTTP port":              {visitor, webPort, 63, "", false},
		"a client that only listens":           {visitor, databasePort, 63, "", true},
		"the kubelet's TCP probe":              {kubelet, databasePort, 64, "", false},
		"the kubelet's HTTPS probe":            {kubelet, securePort, 64, hello, false},
		"a visitor whom the node masquerades":  {kubelet, securePort, 63, hello, true},
		"the node on a port with no probe":     {kubelet, databasePort, 64, hello, true},
	} {
		l := newTestLedger()
		connect(l, c.from, c.port, c.ttl, c.text)
		l.settleOpened(start.Add(firstByteTimeout))
		if uses := l.report(nil, start.Add(time.Minute)); len(uses) > 0 != c.isUse {
			t.Errorf("%s: the uses are %+v", name, uses)
		}
	}
}

func TestWhichOpenConnectionsKeepAPodAwake(t *testing.T) {
	const long, short = time.Hour, time.Minute
	for name, c := range map[string]struct {
		port                     uint16
		first                    string
		sinceReceived, sinceSent time.Duration
		want                     []control.Use
	}{
		"a database session":      {databasePort, hello, long, long, []control.Use{{Open: 1, IdleFor: long}}},
		"an idle keep-alive":      {webPort, visit, long, long, []control.Use{{IdleFor: long}}},
		"a download":              {webPort, visit, long, 0, []control.Use{{IdleFor: 0}}},
		"a request under way":     {webPort, visit, short, long, []control.Use{{Open: 1, IdleFor: short}}},
		"a scraper's keep-alive":  {unmarkedPort, scrape, 0, 0, nil},
		"the pod's own, outbound": {50000, hello, 0, 0, nil},
	} {
		l := newTestLedger()
		connect(l, visitor, c.port, 63, c.first)
		open, _ := l.addConnections([]socket{{
			local: netip.AddrPortFrom(sibling, c.port), remote: netip.AddrPortFrom(visitor, 40000),
			received: 1, sent: 1, sinceReceived: c.sinceReceived, sinceSent: c.sinceSent,
		}}, start.Add(long))
		uses := l.report(open, start.Add(long))
		if len(uses) != len(c.want) || len(uses) > 0 && (uses[0].Open != c.want[0].Open || uses[0].IdleFor != c.want[0].IdleFor) {
			t.Errorf("%s: the uses are %+v", name, uses)
		}
	}
}

func TestOnlyANewUseIsTakenBackWhenItsAddressJoinsTheGroup(t *testing.T) {
	for age, wantUses := range map[time.Duration]int{time.Second: 0, 2 * addressLag: 1} {
		l := newTestLedger()
		connect(l, visitor, webPort, 63, visit)
		joined := l.policy
		joined.inside = append(joined.inside, visitor)
		l.setPolicy(joined, start.Add(age))
		if uses := l.report(nil, start.Add(age)); len(uses) != wantUses {
			t.Errorf("after %s, the uses are %+v", age, uses)
		}
	}
}

func TestManyClientsKeepTheLedgerSmall(t *testing.T) {
	l := newTestLedger()
	client := visitor
	for range 3 * maxFlows {
		client = client.Next().Next()
		connect(l, client, webPort, 63, scrape)
		connect(l, client, databasePort, 63, "")
	}
	if len(l.uses) > maxUsers+1 || len(l.passive) > maxFlows || len(l.opened) > maxFlows {
		t.Errorf("it has %d users, and %d and %d connections", len(l.uses), len(l.passive), len(l.opened))
	}
}
