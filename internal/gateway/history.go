//go:build linux

package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"dormouse.dev/dormouse/internal/power/control"
)

const (
	// shareEvery is the most that the other replicas forget of this one's use if it crashes.
	shareEvery   = 5 * time.Second
	shareTimeout = 2 * time.Second
	// maxHistories is room for some hundred thousand routes, in bytes.
	maxHistories = 32 << 20
)

// keepSharing shares histories until the replica ends.
func (g *Gateway) keepSharing() {
	wait.UntilWithContext(g.alive, g.shareHistories, shareEvery)
}

// shareHistories exchanges histories with each other replica of this gateway.
func (g *Gateway) shareHistories(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	// Histories always encode.
	body, _ := json.Marshal(g.histories())
	var exchanges sync.WaitGroup
	for _, replica := range g.directory.Replicas(g.Name) {
		if replica.Namespace != g.Namespace || replica.UID == g.PodUID {
			continue
		}
		exchanges.Go(func() {
			// It is routine for one to be starting or stopping.
			if err := g.exchange(ctx, replica.Addresses[0], body); err != nil {
				slog.Debug("sharing idle clocks failed", "replica", replica.Name, "error", err)
			}
		})
	}
	exchanges.Wait()
}

func (g *Gateway) exchange(ctx context.Context, replica netip.Addr, body []byte) error {
	url := "https://" + netip.AddrPortFrom(replica, control.Port).String() + control.HistoryPath
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := g.peers.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answers %s", response.Status)
	}
	return g.hear(response.Body)
}

func (g *Gateway) serveHistories(response http.ResponseWriter, request *http.Request) {
	if err := g.hear(request.Body); err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(response).Encode(g.histories())
}

func (g *Gateway) histories() control.Histories {
	g.mu.RLock()
	targets := maps.Clone(g.targets)
	g.mu.RUnlock()
	histories := control.Histories{}
	for uid, t := range targets {
		if history, runs := t.gate.History(); runs && len(g.listenersOf(t.view.Load().WakeRoute)) > 0 {
			histories[uid] = history
		}
	}
	return histories
}

func (g *Gateway) hear(from io.Reader) error {
	var histories control.Histories
	if err := json.NewDecoder(io.LimitReader(from, maxHistories)).Decode(&histories); err != nil {
		return err
	}
	for uid, history := range histories {
		if t := g.find(uid); t != nil {
			t.gate.Hear(history)
		}
	}
	return nil
}
