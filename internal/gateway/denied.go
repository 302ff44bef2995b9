//go:build linux

package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
)

// Anyone who can reach a port can be refused, so the writes that report it are bounded three ways.
const (
	// A replica reports so many refusals a second.
	refusalRate, refusalBurst = 2, 20
	// refusalPause is the least time between two reports for one target.
	refusalPause = 5 * time.Second
	// refusalRepeat is the least time between two reports of one client.
	refusalRepeat = 5 * time.Minute
)

// reportRefusal tells the target's owner of a client that was not admitted. It does not block.
func (c *connection) reportRefusal() {
	from, ok := c.source.(*networkSource)
	if !ok {
		return
	}
	view := c.target.view.Load()
	now := time.Now()
	earlier := view.Status.Refusals
	isSame := func(refusal v1alpha1.Refusal) bool { return refusal.Client == from.String() }
	if at := slices.IndexFunc(earlier, isSame); at >= 0 && now.Sub(earlier[at].Time.Time) < refusalRepeat {
		return
	}
	if !c.mayReportRefusal(now) {
		return
	}
	latest := v1alpha1.Refusal{Client: from.String(), Time: metav1.NewTime(now), Remedy: from.remedy(view)}
	all := slices.Insert(slices.DeleteFunc(slices.Clone(earlier), isSame), 0, latest)
	go c.patchStatus(c.alive, view.WakeRoute, statusPatch{Refusals: all[:min(len(all), v1alpha1.MaxRefusals)]})
}

func (c *connection) mayReportRefusal(now time.Time) bool {
	c.target.mu.Lock()
	defer c.target.mu.Unlock()
	if now.Sub(c.target.refusalReported) < refusalPause || !c.refusalWrites.Allow() {
		return false
	}
	c.target.refusalReported = now
	return true
}

// remedy says why s was refused, and what would admit it.
func (s *networkSource) remedy(view *view) string {
	if view.rules.Grant(s.Client) != access.Denied {
		return "a NetworkPolicy that selects the pods does not admit it; to let it in, add an ingress rule for it there"
	}
	entry := fmt.Sprintf("{cidr: %s}", netip.PrefixFrom(s.Address, s.Address.BitLen()))
	if s.Pod != nil {
		entry = fmt.Sprintf("{namespace: %s}", s.Pod.Namespace)
	}
	field := "spec.sleep.allowFrom"
	if view.Spec.Target.Kind != "Application" {
		field = "spec.allowFrom"
	}
	return fmt.Sprintf("allowFrom does not list it; to let it in, add %s to %s", entry, field)
}
