package power

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// SettingsConfigMap names the ConfigMap, in Dormouse's namespace, whose settings take effect without a restart.
	SettingsConfigMap = "dormouse-settings"
	// BypassKey is the setting that turns sleep off everywhere when it is "true". Every sleeping object then wakes, and
	// Services select their pods directly instead of going through the gateway.
	BypassKey = "bypass"
)

// Bypass reads the setting BypassKey.
type Bypass struct {
	Cache     client.Reader
	Namespace string

	on atomic.Bool
}

// On reports whether sleep is off everywhere. If the ConfigMap is missing, On keeps its last answer, because an
// uninstall deletes the ConfigMap a moment before it deletes the controller.
func (b *Bypass) On(ctx context.Context) bool {
	var settings corev1.ConfigMap
	key := client.ObjectKey{Namespace: b.Namespace, Name: SettingsConfigMap}
	if err := b.Cache.Get(ctx, key, &settings, client.UnsafeDisableDeepCopy); err == nil {
		b.on.Store(settings.Data[BypassKey] == "true")
	}
	return b.on.Load()
}

// followBypass takes subject off the gateway while sleep is off everywhere, and records in verdict the Guard that
// enforces allowFrom instead. If no Guard could keep out the same clients, the subject stays behind the gateway, and
// refusal says why.
func (g *Governor) followBypass(ctx context.Context, subject *Subject, verdict *Verdict) (refusal *health.Problem, err error) {
	if !subject.wantsRoute() || !g.Bypass.On(ctx) {
		return nil, nil
	}
	// Whoever may connect to an intercepted Service must still reach the pods afterwards, so there is nothing to guard.
	if slices.ContainsFunc(subject.Ports, func(port v1alpha1.RoutePort) bool { return port.Intercepts != nil }) {
		subject.spec.Sleep = nil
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
		// The Service does not exist yet, so assume the most exposed type.
		service = &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
	}
	policy, err := guard.Policy(ctx, g.Client, GuardName(subject.Service), service)
	if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
		return problem, nil
	}
	if err != nil {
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
