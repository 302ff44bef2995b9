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

// Anyone who can reach a port can cause a refusal, so the status writes that report refusals are rate limited in three
// ways.
const (
	// refusalRate (per second) and refusalBurst limit the reports of one replica.
	refusalRate, refusalBurst = 2, 20
	// refusalPause is the minimum time between two reports for one target.
	refusalPause = 5 * time.Second
	// refusalRepeat is the minimum time between two reports of the same client.
	refusalRepeat = 5 * time.Minute
)

// reportRefusal records a denied client in the WakeRoute's status, for the target's owner to see. It does not block.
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
	latest := v1alpha1.Refusal{Client: from.String(), Time: metav1.NewTime(now), Remedy: from.remedy(view, c.port)}
	all := slices.Insert(slices.DeleteFunc(slices.Clone(earlier), isSame), 0, latest)
	go c.patchStatus(c.lifetime, view.WakeRoute, statusPatch{Refusals: all[:min(len(all), v1alpha1.MaxRefusals)]})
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
func (s *networkSource) remedy(view *view, port *v1alpha1.RoutePort) string {
	if port.Intercepts != nil || view.rules.Grant(s.Client) != access.Denied {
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
