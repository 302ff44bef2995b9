package route

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// PortRange is an inclusive range of ports. It implements pflag.Value.
type PortRange struct{ First, Last int32 }

// String implements pflag.Value.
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
	p.First = int32(low)
	p.Last = int32(high)
	return nil
}

// allocator suggests gateway ports that are probably free. A port is allocated only once its PortClaim has been
// created.
type allocator struct {
	ports PortRange
	// perNamespace is the most ports that one namespace may have.
	perNamespace int

	mu sync.Mutex
	// owners maps each allocated port to its namespace, and counts has the number of ports of each namespace.
	owners map[gatewayPort]string
	counts map[string]int
	// next cycles through the range, so that a port is reused as late as possible.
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
		owners:       map[gatewayPort]string{},
		counts:       map[string]int{},
		next:         ports.First,
	}
}

// reserve returns count ports for namespace. They are all on one gateway: the first of gateways that has enough free.
func (a *allocator) reserve(namespace string, gateways []string, count int) (gateway string, ports []int32, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if count > 0 && a.counts[namespace]+count > a.perNamespace {
		return "", nil, errNamespaceFull
	}
	for _, gateway := range gateways {
		ports = nil
		for range a.ports.Last - a.ports.First + 1 {
			if len(ports) == count {
				break
			}
			if a.owners[gatewayPort{gateway, a.next}] == "" {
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

// set records that ports belong to namespace or, if namespace is "", that they are free.
func (a *allocator) set(gateway, namespace string, ports ...int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(gateway, ports, namespace)
}

func (a *allocator) setLocked(gateway string, ports []int32, namespace string) {
	for _, port := range ports {
		key := gatewayPort{gateway, port}
		if former := a.owners[key]; former != "" {
			a.counts[former]--
			if a.counts[former] == 0 {
				delete(a.counts, former)
			}
		}
		delete(a.owners, key)
		if namespace != "" {
			a.owners[key] = namespace
			a.counts[namespace]++
		}
	}
}
