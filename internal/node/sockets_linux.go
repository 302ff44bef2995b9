package node

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// These are from the kernel's inet_diag.h and tcp_states.h.
const (
	attributeTCPInfo = 2
	stateEstablished = 1
	stateCloseWait   = 8
	stateListen      = 10
	noCookie         = ^uint32(0)
)

// diagID is the kernel's inet_diag_sockid. Ports and addresses are in network byte order.
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// diagRequest is the kernel's inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              diagID
}

// diagMessage is the kernel's inet_diag_msg.
type diagMessage struct {
	Family, State, Timer, Retransmits          uint8
	ID                                         diagID
	Expires, ReadQueue, WriteQueue, UID, Inode uint32
}

// tcpInfo is the start of the kernel's tcp_info, with blanks for the fields that are not needed. Times are in milliseconds.
type tcpInfo struct {
	_                [44]byte
	LastDataSent     uint32
	_                uint32
	LastDataReceived uint32
	_                [72]byte
	BytesReceived    uint64
	_                [64]byte
	BytesSent        uint64
}

// socketTable reads the TCP sockets of one network namespace, as ss does.
type socketTable struct{ *netlink.Conn }

// openSocketTable is for the namespace of the calling thread.
func openSocketTable() (socketTable, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	return socketTable{conn}, err
}

// listeningPorts returns, in order, the ports on which the pod takes connections from the network.
func (t socketTable) listeningPorts() (ports []uint16, err error) {
	listeners, err := t.list(1 << stateListen)
	for _, listener := range listeners {
		if !listener.local.Addr().IsLoopback() {
			ports = append(ports, listener.local.Port())
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), err
}

// connections returns the sockets on which the pod can still send. The kernel walks a table of the whole node for that, so
// it takes a millisecond or more.
func (t socketTable) connections() ([]socket, error) {
	return t.list(1<<stateEstablished | 1<<stateCloseWait)
}

func (t socketTable) list(states uint32) (all []socket, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		found, err := t.query(netlink.Dump, diagRequest{Family: family, States: states})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// find returns one socket. Its inode is zero if there is none, or if no process has it open.
func (t socketTable) find(local, remote netip.AddrPort) (socket, error) {
	request := diagRequest{Family: unix.AF_INET6, States: ^uint32(0), ID: diagID{Cookie: [2]uint32{noCookie, noCookie}}}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	found, err := t.query(0, request)
	if errors.Is(err, unix.ENOENT) {
		return socket{}, nil
	}
	if len(found) == 0 {
		return socket{}, err
	}
	return found[0], nil
}

func (t socketTable) query(flags netlink.HeaderFlags, request diagRequest) (found []socket, err error) {
	request.Protocol = unix.IPPROTO_TCP
	request.Extensions = 1 << (attributeTCPInfo - 1)
	data, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	replies, err := t.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | flags},
		Data:   data,
	})
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		one, err := decodeSocket(reply.Data)
		if err != nil {
			return nil, err
		}
		found = append(found, one)
	}
	return found, nil
}

func decodeSocket(data []byte) (socket, error) {
	var message diagMessage
	size, err := binary.Decode(data, binary.NativeEndian, &message)
	if err != nil {
		return socket{}, err
	}
	found := socket{
		local:  endpointOf(message.Family, message.ID.Local, message.ID.LocalPort),
		remote: endpointOf(message.Family, message.ID.Remote, message.ID.RemotePort),
		uid:    message.UID,
		inode:  message.Inode,
	}
	attributes, err := netlink.NewAttributeDecoder(data[size:])
	if err != nil {
		return socket{}, err
	}
	for attributes.Next() {
		if attributes.Type() != attributeTCPInfo {
			continue
		}
		// An older kernel sends fewer fields, and the rest stay zero.
		var info tcpInfo
		padded := append(attributes.Bytes(), make([]byte, binary.Size(info))...)
		if _, err := binary.Decode(padded, binary.NativeEndian, &info); err != nil {
			return socket{}, err
		}
		found.received = info.BytesReceived
		found.sent = info.BytesSent
		found.sinceReceived = time.Duration(info.LastDataReceived) * time.Millisecond
		found.sinceSent = time.Duration(info.LastDataSent) * time.Millisecond
	}
	return found, attributes.Err()
}

func endpointOf(family uint8, address [16]byte, port [2]byte) netip.AddrPort {
	host := netip.AddrFrom16(address).Unmap()
	if family == unix.AF_INET {
		host = netip.AddrFrom4([4]byte(address[:]))
	}
	return netip.AddrPortFrom(host, binary.BigEndian.Uint16(port[:]))
}
