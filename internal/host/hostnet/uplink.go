//go:build linux

package hostnet

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Outbound access goes through an uplink: a veth pair with two addresses from uplinkRange. Packets are masqueraded as
// they leave the Network, because Networks may use the same addresses, and again as they leave the host.
const (
	uplinkName = "uplink"
	// hostEnd is the prefix of the name of a pair's end in the host's namespace. The pair's number follows it.
	hostEnd    = "dormouse"
	forwarding = "/proc/sys/net/ipv4/ip_forward"
)

var (
	uplinkRange = netip.MustParsePrefix("169.254.192.0/18")
	everywhere  = netip.MustParsePrefix("0.0.0.0/0")
	table       = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "dormouse"}
)

// hostEnds returns the host's ends of all pairs, by their numbers.
func hostEnds() (map[int]netlink.Link, error) {
	links, err := netlink.LinkList()
	ends := map[int]netlink.Link{}
	for _, link := range links {
		if number, err := strconv.Atoi(strings.TrimPrefix(link.Attrs().Name, hostEnd)); err == nil && link.Type() == "veth" {
			ends[number] = link
		}
	}
	return ends, err
}

func pairAddress(number, end int) netip.Prefix {
	first := binary.BigEndian.Uint32(uplinkRange.Addr().AsSlice())
	return netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first+uint32(2*number+end)))), 31)
}

func (n *network) applyUplink() error {
	if !n.settings.GetOutbound() {
		return n.removeUplink()
	}
	if on, _ := os.ReadFile(forwarding); string(on) != "1\n" {
		return errors.New(
			"its host does not forward packets; an administrator can set net.ipv4.ip_forward=1, or the Network can go without outbound")
	}
	ends, err := hostEnds()
	if err != nil {
		return err
	}
	number := 0
	for ends[number] != nil {
		number++
	}
	if err := setRules(hostEnd, uplinkRange); err != nil {
		return err
	}
	err = n.addLink(uplinkName, func(where netlink.NsFd) netlink.Link {
		return &netlink.Veth{
			LinkAttrs:     netlink.LinkAttrs{Name: hostEnd + strconv.Itoa(number), TxQLen: -1},
			PeerName:      uplinkName,
			PeerNamespace: where,
		}
	})
	if err != nil {
		return err
	}
	// The pair may have existed already, with another number, so look its host end up from the inside.
	var outer int
	err = n.namespace.Do(func() error {
		inner, err := netlink.LinkByName(uplinkName)
		if err == nil {
			outer = inner.Attrs().ParentIndex
		}
		return err
	})
	if err != nil {
		return err
	}
	end, err := netlink.LinkByIndex(outer)
	if err != nil {
		return err
	}
	number, _ = strconv.Atoi(strings.TrimPrefix(end.Attrs().Name, hostEnd))
	if err := bringUp(end, pairAddress(number, 0)); err != nil {
		return err
	}
	return n.namespace.Do(func() error { return n.routeOut(number) })
}

// bringUp gives link an address, and sets it up.
func bringUp(link netlink.Link, address netip.Prefix) error {
	if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(address)}); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// routeOut routes the Network's traffic through its uplink, and must be called in the Network's namespace.
// It blocks the denied ranges before it adds the default route.
func (n *network) routeOut(number int) error {
	inner, err := netlink.LinkByName(uplinkName)
	if err != nil {
		return err
	}
	denied := slices.Clone(n.Denied)
	for _, peer := range n.peers {
		denied = append(denied, netip.PrefixFrom(peer, peer.BitLen()))
	}
	if err := prohibit(denied); err != nil {
		return err
	}
	if err := bringUp(inner, pairAddress(number, 1)); err != nil {
		return err
	}
	if err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(everywhere), Gw: pairAddress(number, 0).Addr().AsSlice()}); err != nil {
		return err
	}
	if err := setRules(uplinkName, everywhere); err != nil {
		return err
	}
	return os.WriteFile(forwarding, []byte("1"), 0)
}

// prohibit blocks exactly these ranges in the caller's namespace. It adds before it removes, so that none is open for a moment.
func prohibit(denied []netip.Prefix) error {
	stale, err := netlink.RouteListFiltered(unix.AF_INET, &netlink.Route{Type: unix.RTN_PROHIBIT}, netlink.RT_FILTER_TYPE)
	if err != nil {
		return err
	}
	for _, prefix := range denied {
		// The high metric lets the route of a Subnet with exactly the same range win.
		err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(prefix.Masked()), Type: unix.RTN_PROHIBIT, Priority: 1000})
		if err != nil {
			return err
		}
		stale = slices.DeleteFunc(stale, func(route netlink.Route) bool { return route.Dst.String() == prefix.Masked().String() })
	}
	for _, route := range stale {
		err = errors.Join(err, netlink.RouteDel(&route))
	}
	return err
}

// setRules replaces Dormouse's nftables table in the caller's namespace. The table masquerades packets that are
// forwarded from sources. It drops packets that are addressed to the namespace itself and arrive on a link whose name
// starts with link.
func setRules(link string, sources netip.Prefix) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.AddTable(table)
	conn.FlushTable(table)
	add := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, rule ...expr.Any) {
		conn.AddRule(&nftables.Rule{
			Table: table,
			Chain: conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority}),
			Exprs: rule,
		})
	}
	add("out", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource,
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: net.IPv4len},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: net.IPv4len, Mask: ipNet(sources).Mask, Xor: make([]byte, net.IPv4len)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: sources.Addr().AsSlice()},
		&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte(bridgeName + "\x00")},
		&expr.Masq{})
	add("in", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter,
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(link)},
		&expr.Verdict{Kind: expr.VerdictDrop})
	return conn.Flush()
}

// removeUplink removes the Network's veth pair. If that was the last one, it removes the host's rules too.
func (n *network) removeUplink() error {
	if !n.hasLink(uplinkName) {
		return nil
	}
	n.deleteLink(uplinkName)
	if ends, err := hostEnds(); err != nil || len(ends) > 0 {
		return err
	}
	return removeTable(table)
}
