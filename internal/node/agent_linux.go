package node

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/inspect"
	"dormouse.dev/dormouse/internal/netutil/netns"
	"dormouse.dev/dormouse/internal/power/control"
)

const (
	// scanInterval is how often the node's processes are listed. A command that runs for less may go unseen.
	scanInterval = time.Second
	// addressRefresh is how long the node's own addresses are taken to stay the same.
	addressRefresh = 30 * time.Second
)

// Agent watches pods on one node, and makes them doze.
type Agent struct {
	processes *processTable
	dozer     *dozer

	mu       sync.Mutex
	watchers map[types.UID]*watcher
	// addresses are the node's own, as of addressesRead.
	addresses     []netip.Addr
	addressesRead time.Time
}

// NewAgent returns an agent that watches no pod yet. It must run among the node's processes.
func NewAgent() *Agent {
	processes := newProcessTable("/proc")
	return &Agent{processes: processes, dozer: newDozer(processes), watchers: map[types.UID]*watcher{}}
}

// Watch starts to watch the pods that are new to the agent, and reports on all that watch names.
func (a *Agent) Watch(watch control.Watch) (control.Reports, error) {
	rules, err := a.prepare(watch.PassiveRequests, watch.Inside)
	if err != nil {
		return nil, err
	}
	reports := control.Reports{}
	for _, pod := range watch.Pods {
		rules.WatchedPod = pod
		report, err := a.report(rules)
		if err != nil {
			report = control.Report{Failure: err.Error()}
		}
		reports[pod.UID] = report
	}
	return reports, nil
}

// Doze does with one pod what order says.
func (a *Agent) Doze(order control.Doze) (control.DozeReport, error) {
	rules, err := a.prepare(order.PassiveRequests, order.Inside)
	if err != nil {
		return control.DozeReport{}, err
	}
	rules.WatchedPod = order.Pod
	report, err := a.dozer.follow(order, rules)
	if err != nil {
		report = control.DozeReport{Failure: err.Error()}
	}
	return report, nil
}

// prepare brings the list of processes up to date, and returns the rules that all pods of one request share.
func (a *Agent) prepare(passive *v1alpha1.PassiveRequests, inside []netip.Addr) (policy, error) {
	now := time.Now()
	if err := a.processes.scan(now); err != nil {
		return policy{}, err
	}
	addresses, err := a.nodeAddresses(now)
	return policy{requests: inspect.CompileRules(passive), inside: inside, node: addresses}, err
}

func (a *Agent) report(rules policy) (control.Report, error) {
	w, err := a.watcherOf(rules)
	if err != nil {
		return control.Report{}, err
	}
	return w.report(rules)
}

func (a *Agent) watcherOf(rules policy) (*watcher, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.watchers[rules.UID]; w != nil {
		return w, nil
	}
	w, err := newWatcher(a.processes, rules, nil)
	if err != nil {
		return nil, err
	}
	a.watchers[rules.UID] = w
	return w, nil
}

func (a *Agent) nodeAddresses(now time.Time) ([]netip.Addr, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.addressesRead) < addressRefresh {
		return a.addresses, nil
	}
	var assigned []net.Addr
	err := netns.Of(1).Do(func() (err error) {
		assigned, err = net.InterfaceAddrs()
		return err
	})
	if err != nil {
		return nil, err
	}
	a.addresses = nil
	a.addressesRead = now
	for _, address := range assigned {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			a.addresses = append(a.addresses, prefix.Addr())
		}
	}
	return a.addresses, nil
}

// Follow keeps up with the node's processes until ctx ends. It stops watching a pod once that has ended, or the
// controller has lost interest.
func (a *Agent) Follow(ctx context.Context) error {
	a.dozer.restoreLimits()
	defer a.dozer.restoreLimits()
	go a.dozer.guard(ctx)
	go a.dozer.refill(ctx)

	ticker := time.NewTicker(scanInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case now := <-ticker.C:
			if err := a.tick(now); err != nil {
				return err
			}
		}
	}
}

func (a *Agent) tick(now time.Time) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.watchers) == 0 && a.dozer.isIdle() {
		return nil
	}
	if err := a.processes.scan(now); err != nil {
		return err
	}
	a.dozer.tick(now)
	for pod, w := range a.watchers {
		if !w.tick(now) {
			delete(a.watchers, pod)
			// Closing a tap takes the kernel some milliseconds.
			go w.close()
		}
	}
	return nil
}
