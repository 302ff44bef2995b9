package route

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// PortRange is a range of ports, both ends included. It is a flag's value.
type PortRange struct{ First, Last int32 }

func (p *PortRange) String() string { return fmt.Sprintf("%d-%d", p.First, p.Last) }

// Type implements pflag.Value.
func (*PortRange) Type() string { return "FIRST-LAST" }

// Set implements pflag.Value.
func (p *PortRange) Set(text string) error {
	// The gateway's own ports lie below this range, and Linux picks ports for outgoing connections above it.
	const lowest, highest = 10000, 32767
	first, last, _ := strings.Cut(text, "-")
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low < lowest || high > highest || low > high {
		return fmt.Errorf("want a range within %d-%d, such as 20000-29999", lowest, highest)
	}
	p.First, p.Last = int32(low), int32(high)
	return nil
}

// allocator suggests ports that are probably free. Only creating the PortClaim settles it.
type allocator struct {
	ports PortRange
	// perNamespace is the most ports that one namespace may hold.
	perNamespace int

	mu sync.Mutex
	// holders has the namespace of each port that is taken, and held the count for each namespace.
	holders map[gatewayPort]string
	held    map[string]int
	// next goes round the range, so that a port is reused as late as can be.
	next int32
}

type gatewayPort struct {
	gateway string
	port    int32
}

// The reasons why ports cannot be reserved.
var (
	errRangeFull     = errors.New("the range is full")
	errNamespaceFull = errors.New("the namespace has its share")
)

func newAllocator(ports PortRange, perNamespace int) *allocator {
	if perNamespace == 0 {
		perNamespace = max(1, int(ports.Last-ports.First+1)/4)
	}
	return &allocator{
		ports:        ports,
		perNamespace: perNamespace,
		holders:      map[gatewayPort]string{},
		held:         map[string]int{},
		next:         ports.First,
	}
}

// reserve returns count ports for namespace, all on the first of gateways that has so many free.
func (a *allocator) reserve(namespace string, gateways []string, count int) (gateway string, ports []int32, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if count > 0 && a.held[namespace]+count > a.perNamespace {
		return "", nil, errNamespaceFull
	}
	for _, gateway := range gateways {
		ports = nil
		for range a.ports.Last - a.ports.First + 1 {
			if len(ports) == count {
				break
			}
			if a.holders[gatewayPort{gateway, a.next}] == "" {
				ports = append(ports, a.next)
			}
			a.next++
			if a.next > a.ports.Last {
				a.next = a.ports.First
			}
		}
		if len(ports) == count {
			a.setLocked(gateway, ports, namespace)
			return gateway, ports, nil
		}
	}
	return "", nil, errRangeFull
}

// set records that namespace holds ports or, if it is "", that they are free.
func (a *allocator) set(gateway, namespace string, ports ...int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(gateway, ports, namespace)
}

func (a *allocator) setLocked(gateway string, ports []int32, namespace string) {
	for _, port := range ports {
		key := gatewayPort{gateway, port}
		if former := a.holders[key]; former != "" {
			a.held[former]--
			if a.held[former] == 0 {
				delete(a.held, former)
			}
		}
		delete(a.holders, key)
		if namespace != "" {
			a.holders[key] = namespace
			a.held[namespace]++
		}
	}
}
