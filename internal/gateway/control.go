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

// catchUp is how long a request may wait for this replica to see what its sender has already seen.
const catchUp = time.Second

// controlHandler answers the controller and the other replicas. TLS has established that it is one of them.
func (g *Gateway) controlHandler() http.Handler {
	mux := http.NewServeMux()
	answer(g, mux, control.AskUsage, func(_ context.Context, t *target, _ struct{}) control.Usage { return t.gate.Usage() })
	answer(g, mux, control.AskDrain, func(_ context.Context, t *target, drain control.Drain) bool { return t.gate.Drain(drain) })
	answer(g, mux, control.AskListening, func(ctx context.Context, t *target, listeners []v1alpha1.Listener) bool {
		return g.await(ctx, func() bool { return g.listens(t, listeners) })
	})
	mux.HandleFunc("POST "+control.HistoryPath, g.serveHistories)
	return mux
}

func answer[Question control.Question, Answer control.Answer](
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
		ctx, cancel := context.WithTimeout(request.Context(), catchUp)
		defer cancel()
		var t *target
		if !g.await(ctx, func() bool { t = g.find(types.UID(request.PathValue("uid"))); return t != nil }) {
			http.NotFound(response, request)
			return
		}
		_ = json.NewEncoder(response).Encode(reply(ctx, t, question))
	})
}

// await reports whether holds became true before ctx ended. It asks again after each change to a route or a tunnel.
func (g *Gateway) await(ctx context.Context, holds func() bool) bool {
	for {
		changed := g.routesChanged.Next()
		if holds() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
