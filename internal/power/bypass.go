package power

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// SettingsConfigMap holds switches that need no restart. It is in Dormouse's namespace.
	SettingsConfigMap = "dormouse-settings"
	// BypassKey turns sleep off everywhere when it is "true": all sleepers wake, and no Service needs the gateway.
	BypassKey = "bypass"
)

// Bypass reads the switch BypassKey.
type Bypass struct {
	Cache     client.Reader
	Namespace string

	on atomic.Bool
}

// On reports whether sleep is off everywhere. An uninstall deletes the ConfigMap a
// moment before the controller, so its absence leaves the switch as it was.
func (b *Bypass) On(ctx context.Context) bool {
	var settings corev1.ConfigMap
	if b.Cache.Get(ctx, client.ObjectKey{Namespace: b.Namespace, Name: SettingsConfigMap}, &settings, client.UnsafeDisableDeepCopy) == nil {
		b.on.Store(settings.Data[BypassKey] == "true")
	}
	return b.on.Load()
}

// followBypass takes subject off the gateway while sleep is off everywhere, and puts into verdict what then guards it.
// If nothing could keep it as closed as it is, it stays behind the gateway, and refusal says why.
func (g *Governor) followBypass(ctx context.Context, subject *Subject, verdict *Verdict) (refusal *health.Problem, err error) {
	if !subject.wantsRoute() || !g.Bypass.On(ctx) {
		return nil, nil
	}
	guard := access.Guard{
		Namespace:        subject.target.GetNamespace(),
		AllowFrom:        subject.allowFrom(),
		Ports:            subject.Ports,
		GatewayNamespace: g.Bypass.Namespace,
	}
	if backend := subject.Backend.Pods; backend != nil {
		guard.Pods = backend.Labels
	}
	service, err := children.Find[corev1.Service](ctx, g.Client.Of(subject.target), subject.Service)
	if err != nil {
		return nil, err
	}
	if service == nil {
		// Its type is not known yet, so it is guarded as the most open one would be.
		service = &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
	}
	policy, err := guard.Policy(ctx, g.Client, GuardName(subject.Service), service)
	if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
		return problem, nil
	} else if err != nil {
		return nil, err
	}
	verdict.guard = &guard
	if !subject.HasOwnPolicy {
		verdict.guardPolicy = policy
	}
	subject.spec.Sleep = nil
	subject.onlyByGateway = false
	return nil, nil
}
