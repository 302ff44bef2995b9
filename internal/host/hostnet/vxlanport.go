//go:build linux

package hostnet

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// VXLAN has no authentication, so anything that can reach its port can send packets into any Network. The host
// therefore accepts packets for that port only from the other hosts. It also forwards none to them, because a pod's
// packet may be masqueraded to its node's address.
var portTable = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "dormouse-vxlan"}

// The offsets of the addresses in an IPv4 header.
const sourceOffset, destinationOffset = 12, 16

// guardPort installs the rules that protect the VXLAN port, and must succeed before that is opened. Until the peers are
// known, it keeps the rules of an earlier run.
func (n *Networks) guardPort() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	if !n.peersKnown {
		if _, err := conn.ListTableOfFamily(portTable.Name, portTable.Family); err == nil {
			return nil
		}
	}
	conn.AddTable(portTable)
	conn.FlushTable(portTable)
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{
			Table:    portTable,
			Name:     name,
			Type:     nftables.ChainTypeFilter,
			Hooknum:  hook,
			Priority: nftables.ChainPriorityFilter,
		})
	}
	add := func(to *nftables.Chain, match []expr.Any, verdict expr.VerdictKind) {
		conn.AddRule(&nftables.Rule{
			Table: portTable,
			Chain: to,
			Exprs: slices.Concat(toPort(n.VXLANPort), match, []expr.Any{&expr.Verdict{Kind: verdict}}),
		})
	}
	in := chain("in", nftables.ChainHookInput)
	through := chain("through", nftables.ChainHookForward)
	for _, peer := range n.peers {
		if peer.Is4() {
			add(in, addressAt(sourceOffset, peer), expr.VerdictAccept)
			add(through, addressAt(destinationOffset, peer), expr.VerdictDrop)
		}
	}
	add(in, nil, expr.VerdictDrop)
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("closing UDP port %d to all but the other hosts, which needs nftables: %w", n.VXLANPort, err)
	}
	return nil
}

func toPort(port int) []expr.Any {
	const portOffset = 2
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_UDP}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, uint16(port))},
	}
}

func addressAt(offset uint32, address netip.Addr) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: net.IPv4len},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: address.AsSlice()},
	}
}

// Close removes the rules of the VXLAN port, unless a guest that keeps running still needs them.
func (n *Networks) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.networks) > 0 {
		return nil
	}
	return removeTable(portTable)
}

// removeTable deletes an nftables table. It adds the table first, so that it succeeds if there is none.
func removeTable(table *nftables.Table) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.AddTable(table)
	conn.DelTable(table)
	return conn.Flush()
}
