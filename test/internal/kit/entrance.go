//go:build linux

package kit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Entrance waits until a WakeRoute is published, and returns each of its ports on a gateway.
func (p *Plane) Entrance(ctx context.Context, key client.ObjectKey, gateway *Server) (ports []netip.AddrPort, err error) {
	var route v1alpha1.WakeRoute
	err = Eventually(ctx, time.Minute, func() error {
		if err := p.Get(ctx, key, &route); err != nil || !meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionReady) {
			return errors.Join(err, fmt.Errorf("the route is not ready: %+v", route.Status))
		}
		return nil
	})
	for _, listener := range route.Status.Listeners {
		ports = append(ports, netip.AddrPortFrom(gateway.Address, uint16(listener.GatewayPort)))
	}
	return ports, err
}
