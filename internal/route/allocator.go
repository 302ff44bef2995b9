package route

import (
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

	mu    sync.Mutex
	taken map[string]map[int32]bool
	// next goes round the range, so that a port is reused as late as can be.
	next int32
}

func newAllocator(ports PortRange) *allocator {
	return &allocator{ports: ports, taken: map[string]map[int32]bool{}, next: ports.First}
}

// reserve returns count ports, all on the first of gateways that has so many free.
func (a *allocator) reserve(gateways []string, count int) (gateway string, ports []int32, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, gateway := range gateways {
		ports = nil
		for range a.ports.Last - a.ports.First + 1 {
			if len(ports) == count {
				break
			}
			if !a.taken[gateway][a.next] {
				ports = append(ports, a.next)
			}
			if a.next++; a.next > a.ports.Last {
				a.next = a.ports.First
			}
		}
		if len(ports) == count {
			a.setLocked(gateway, ports, true)
			return gateway, ports, true
		}
	}
	return "", nil, false
}

func (a *allocator) set(gateway string, taken bool, ports ...int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(gateway, ports, taken)
}

func (a *allocator) setLocked(gateway string, ports []int32, taken bool) {
	if a.taken[gateway] == nil {
		a.taken[gateway] = map[int32]bool{}
	}
	for _, port := range ports {
		a.taken[gateway][port] = taken
	}
}
