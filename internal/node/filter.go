package node

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
)

const (
	// snapLength is how much of a packet is copied to the agent. A request with a longer head counts as use.
	snapLength = 4096

	// The kernel limits the size of a filter. The agent itself drops what comes from addresses beyond these numbers.
	maxFilteredIPv4 = 256
	maxFilteredIPv6 = 32
	// maxFilteredPorts is how many ports a filter lists. With more, it passes data for any port.
	maxFilteredPorts = 64

	// loopbackSlot is the scratch word that is 1 if the packet comes from the pod's own loopback address.
	loopbackSlot = 0
)

var (
	drop = bpf.RetConstant{Val: 0}
	keep = bpf.RetConstant{Val: snapLength}
)

// buildFilter returns the program that the kernel runs on each packet that arrives at a pod. It keeps only what can tell
// of a new use: an attempt to connect, and data for one of ports. It drops everything from the ignored addresses.
//
// All else costs the pod a few instructions, and never reaches the agent.
func buildFilter(ignored []netip.Addr, ports []uint16) []bpf.Instruction {
	ipv4 := ipv4Checks(ignored)
	ipv6 := ipv6Checks(ignored)
	return slices.Concat(
		[]bpf.Instruction{
			bpf.LoadConstant{Dst: bpf.RegA, Val: 0},
			bpf.StoreScratch{Src: bpf.RegA, N: loopbackSlot},
			bpf.LoadAbsolute{Off: 0, Size: 1},
			bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: 4, SkipTrue: 1},
			bpf.Jump{Skip: uint32(len(ipv4) + 1)},
		},
		ipv4,
		[]bpf.Instruction{bpf.Jump{Skip: uint32(len(ipv6))}},
		ipv6,
		tcpChecks(ports),
	)
}

func dropIf(test bpf.JumpTest, value uint32) []bpf.Instruction {
	return []bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, drop}
}

var markLoopback = []bpf.Instruction{
	bpf.LoadConstant{Dst: bpf.RegA, Val: 1},
	bpf.StoreScratch{Src: bpf.RegA, N: loopbackSlot},
}

// ipv4Checks leaves the offset of the TCP header in X.
func ipv4Checks(ignored []netip.Addr) []bpf.Instruction {
	program := []bpf.Instruction{bpf.LoadAbsolute{Off: ipv4Source, Size: 4}}
	for _, address := range firstOf(ignored, netip.Addr.Is4, maxFilteredIPv4) {
		program = append(program, dropIf(bpf.JumpEqual, binary.BigEndian.Uint32(address.AsSlice()))...)
	}
	return slices.Concat(
		program,
		[]bpf.Instruction{bpf.LoadAbsolute{Off: ipv4Protocol, Size: 1}},
		dropIf(bpf.JumpNotEqual, protocolTCP),
		[]bpf.Instruction{bpf.LoadAbsolute{Off: ipv4Fragment, Size: 2}},
		dropIf(bpf.JumpBitsSet, fragmentOffset),
		[]bpf.Instruction{
			bpf.LoadAbsolute{Off: ipv4Source, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: 127, SkipFalse: uint8(len(markLoopback))},
		},
		markLoopback,
		[]bpf.Instruction{bpf.LoadMemShift{Off: 0}},
	)
}

// ipv6Checks expects the IP version in A, and leaves the offset of the TCP header in X.
func ipv6Checks(ignored []netip.Addr) []bpf.Instruction {
	program := dropIf(bpf.JumpNotEqual, 6)
	for _, address := range firstOf(ignored, netip.Addr.Is6, maxFilteredIPv6) {
		program = append(program, ifIPv6Source(address, drop)...)
	}
	return slices.Concat(
		program,
		[]bpf.Instruction{bpf.LoadAbsolute{Off: ipv6NextHeader, Size: 1}},
		dropIf(bpf.JumpNotEqual, protocolTCP),
		ifIPv6Source(netip.IPv6Loopback(), markLoopback...),
		[]bpf.Instruction{bpf.LoadConstant{Dst: bpf.RegX, Val: ipv6HeaderSize}},
	)
}

// ifIPv6Source runs then if the packet comes from address. It compares the last word first, which is the one that differs.
func ifIPv6Source(address netip.Addr, then ...bpf.Instruction) []bpf.Instruction {
	program := then
	for offset := 0; offset < 16; offset += 4 {
		program = slices.Concat([]bpf.Instruction{
			bpf.LoadAbsolute{Off: uint32(ipv6Source + offset), Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(address.AsSlice()[offset:]), SkipFalse: uint8(len(program))},
		}, program)
	}
	return program
}

// tcpChecks expects the offset of the TCP header in X.
func tcpChecks(ports []uint16) []bpf.Instruction {
	program := slices.Concat(
		[]bpf.Instruction{
			bpf.LoadIndirect{Off: tcpFlags, Size: 1},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: flagSYN | flagACK},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: flagSYN, SkipFalse: 1},
			keep,
			bpf.LoadScratch{Dst: bpf.RegA, N: loopbackSlot},
		},
		dropIf(bpf.JumpEqual, 1),
	)
	if len(ports) <= maxFilteredPorts {
		program = append(program, bpf.LoadIndirect{Off: tcpDestinationPort, Size: 2})
		for i, port := range ports {
			program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(port), SkipTrue: uint8(len(ports) - i)})
		}
		program = append(program, drop)
	}
	// Keep the packet if it is longer than its headers.
	return append(program,
		bpf.LoadIndirect{Off: tcpDataOffset, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
		bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: 4},
		bpf.ALUOpX{Op: bpf.ALUOpAdd},
		bpf.TAX{},
		bpf.LoadExtension{Num: bpf.ExtLen},
		bpf.JumpIfX{Cond: bpf.JumpGreaterThan, SkipFalse: 1},
		keep,
		drop,
	)
}

func firstOf(addresses []netip.Addr, matches func(netip.Addr) bool, limit int) (found []netip.Addr) {
	for _, address := range addresses {
		if matches(address) && len(found) < limit {
			found = append(found, address)
		}
	}
	return found
}
