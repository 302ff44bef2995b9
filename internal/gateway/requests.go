//go:build linux

package gateway

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/gate"
)

const (
	// wakeResend is how long to wait for a wake request to appear in the WakeRoute before sending it again.
	wakeResend = time.Second
	// closedPortRecheck is how often the gateway itself dials a port that has been reported as closed.
	closedPortRecheck = 2 * time.Second
	requestTimeout    = 5 * time.Second
	// writeRate (per second) and writeBurst limit the API writes that one target's pods can cause, as by renewing a
	// lease.
	writeRate, writeBurst = 2, 32
)

// statusPatch is a merge patch of the fields that a gateway writes.
type statusPatch struct {
	WakeRequest *v1alpha1.WakeRequest `json:"wakeRequest,omitempty"`
	ClosedPort  *int32                `json:"closedPort,omitempty"`
	Refusals    []v1alpha1.Refusal    `json:"refusals,omitempty"`
	ADB         *v1alpha1.ADBGreeting `json:"adb,omitempty"`
}

// patchStatus patches a WakeRoute's status. It only logs a failure, because every caller retries for as long as it
// needs the write.
func (g *Gateway) patchStatus(ctx context.Context, route *v1alpha1.WakeRoute, status statusPatch) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The UID is a precondition, so that the patch cannot apply to a newer WakeRoute of the same name.
	body, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   statusPatch       `json:"status"`
	}{metav1.ObjectMeta{UID: route.UID}, status})
	if err == nil {
		err = g.api.Status().Patch(ctx, route.DeepCopy(), client.RawPatch(types.MergePatchType, body))
	}
	if client.IgnoreNotFound(err) != nil {
		slog.Warn("writing to a WakeRoute failed", "namespace", route.Namespace, "name", route.Name, "error", err)
	}
}

func (t *target) allowWrite() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writes == nil {
		t.writes = rate.NewLimiter(writeRate, writeBurst)
	}
	return t.writes.Allow()
}

// requestWake asks the controller to open the gate that closed in epoch, unless the WakeRoute already has that request
// from some replica.
func (g *Gateway) requestWake(ctx context.Context, t *target, epoch int64, source string) {
	route := t.view.Load().WakeRoute
	if pending := route.Status.WakeRequest; pending != nil && pending.Epoch >= epoch {
		return
	}
	t.mu.Lock()
	due := t.askedEpoch != epoch || time.Since(t.askedAt) >= wakeResend
	if due {
		t.askedEpoch = epoch
		t.askedAt = time.Now()
	}
	t.mu.Unlock()
	if due {
		g.patchStatus(ctx, route, statusPatch{WakeRequest: &v1alpha1.WakeRequest{Epoch: epoch, Source: source}})
	}
}

func (g *Gateway) reportClosedPort(ctx context.Context, t *target, port int32) {
	if route := t.view.Load().WakeRoute; route.Status.ClosedPort == 0 {
		g.patchStatus(ctx, route, statusPatch{ClosedPort: &port})
	}
}

// recheckClosedPort clears status.closedPort once the port accepts connections or the gate has closed, even if no
// client tries it.
func (g *Gateway) recheckClosedPort(t *target) {
	if !t.rechecking.CompareAndSwap(false, true) {
		return
	}
	defer t.rechecking.Store(false)
	defer t.closedPortTimedOut.Store(false)
	for {
		select {
		case <-g.lifetime.Done():
			return
		case <-time.After(closedPortRecheck):
		}
		view := t.view.Load()
		if view.Status.ClosedPort == 0 || g.find(view.UID) != t {
			return
		}
		at := slices.IndexFunc(view.Spec.Ports, func(p v1alpha1.RoutePort) bool { return p.TargetPort == view.Status.ClosedPort })
		if state, _ := t.gate.State(); state == gate.Open && at >= 0 {
			conn, err := view.backends[at].dial(g.lifetime, tunnelSource("the gateway"), &view.Spec.Ports[at])
			if err != nil {
				continue
			}
			_ = conn.Close()
		}
		g.patchStatus(g.lifetime, view.WakeRoute, statusPatch{ClosedPort: new(int32(0))})
	}
}
