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
	// shareEvery is how often replicas exchange histories. If one crashes, at most this much of its record of use is
	// lost.
	shareEvery   = 5 * time.Second
	shareTimeout = 2 * time.Second
	// maxHistories limits an exchange, in bytes. It is enough for a few hundred thousand routes.
	maxHistories = 32 << 20
)

// keepSharing exchanges histories periodically until the replica exits, so that restarting a replica does not reset the
// idle timers.
func (g *Gateway) keepSharing() {
	wait.UntilWithContext(g.lifetime, g.shareHistories, shareEvery)
}

// shareHistories exchanges histories with each other replica of this gateway.
func (g *Gateway) shareHistories(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	// Encoding histories cannot fail.
	body, _ := json.Marshal(g.histories())
	var exchanges sync.WaitGroup
	for _, replica := range g.directory.Replicas(g.Name) {
		if replica.Namespace != g.Namespace || replica.UID == g.PodUID {
			continue
		}
		exchanges.Go(func() {
			// Log only at debug level: it is routine for a replica to be starting or stopping.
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
	return g.mergeHistories(response.Body)
}

func (g *Gateway) serveHistories(response http.ResponseWriter, request *http.Request) {
	if err := g.mergeHistories(request.Body); err != nil {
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

func (g *Gateway) mergeHistories(from io.Reader) error {
	var histories control.Histories
	if err := json.NewDecoder(io.LimitReader(from, maxHistories)).Decode(&histories); err != nil {
		return err
	}
	for uid, history := range histories {
		if t := g.find(uid); t != nil {
			t.gate.MergeHistory(history)
		}
	}
	return nil
}
