package power

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
