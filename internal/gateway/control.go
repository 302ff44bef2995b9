//go:build linux

package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
)

// cacheSyncTimeout is how long a request waits for this replica's cache to have an object that its sender has seen.
const cacheSyncTimeout = time.Second

// controlHandler serves the controller and the other replicas. Mutual TLS has already authenticated the caller.
func (g *Gateway) controlHandler() http.Handler {
	mux := http.NewServeMux()
	handleQuestion(g, mux, control.AskUsage, func(_ context.Context, t *target, _ struct{}) control.Usage { return t.gate.Usage() })
	handleQuestion(g, mux, control.AskDrain, func(_ context.Context, t *target, drain control.Drain) bool { return t.gate.Drain(drain) })
	handleQuestion(g, mux, control.AskListening, func(ctx context.Context, t *target, listeners []v1alpha1.Listener) bool {
		return g.await(ctx, func() bool { return g.listens(t, listeners) })
	})
	mux.HandleFunc("GET "+control.PingPath, func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST "+control.HistoryPath, g.serveHistories)
	return mux
}

// handleQuestion registers the handler of one kind of question about a WakeRoute.
func handleQuestion[Question control.Question, Answer control.Answer](
	g *Gateway,
	mux *http.ServeMux,
	name string,
	reply func(context.Context, *target, Question) Answer,
) {
	mux.HandleFunc("POST /v1/routes/{uid}/"+name, func(response http.ResponseWriter, request *http.Request) {
		var question Question
		if err := json.NewDecoder(http.MaxBytesReader(response, request.Body, 1<<16)).Decode(&question); err != nil {
			http.Error(response, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(request.Context(), cacheSyncTimeout)
		defer cancel()
		uid := types.UID(request.PathValue("uid"))
		var t *target
		found := g.await(ctx, func() bool {
			t = g.find(uid)
			return t != nil
		})
		if !found {
			http.NotFound(response, request)
			return
		}
		_ = json.NewEncoder(response).Encode(reply(ctx, t, question))
	})
}

// await reports whether condition became true before ctx ended. It checks again after each change to a WakeRoute or a
// Tunnel.
func (g *Gateway) await(ctx context.Context, condition func() bool) bool {
	for {
		changed := g.routesChanged.Next()
		if condition() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
