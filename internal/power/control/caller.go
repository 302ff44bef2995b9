package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	askTimeout = 2 * time.Second
	// silencePause is how long a server that did not answer is skipped, so that not every reconcile waits for its
	// timeout.
	silencePause = 3 * time.Second
)

// caller posts questions to the pods of one of Dormouse's servers.
type caller struct {
	// role is what messages call such a pod.
	role  string
	clock clock.PassiveClock
	http  *http.Client

	mu          sync.Mutex
	silentUntil map[types.UID]time.Time
}

func newCaller(role string, identity *tls.Config, timeout time.Duration, clock clock.PassiveClock) *caller {
	return &caller{
		role:  role,
		clock: clock,
		http: &http.Client{Timeout: timeout, Transport: &http.Transport{
			TLSClientConfig: identity, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		}},
		silentUntil: map[types.UID]time.Time{},
	}
}

// post sends question as JSON, and decodes the response into answer. If server does not answer, it is skipped for pause.
func (c *caller) post(ctx context.Context, server *corev1.Pod, path string, pause time.Duration, question, answer any) error {
	silent := fmt.Errorf("%s %s does not answer", c.role, server.Name)
	if c.paused(server.UID) {
		return silent
	}
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, urlOf(server)+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		log.FromContext(ctx).Info("a "+c.role+" does not answer", "pod", server.Name, "error", err.Error())
		c.pause(server.UID, pause)
		return silent
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s answers %s", c.role, server.Name, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

func urlOf(server *corev1.Pod) string {
	return "https://" + net.JoinHostPort(server.Status.PodIP, strconv.Itoa(Port))
}

func (c *caller) paused(server types.UID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.clock.Now().Before(c.silentUntil[server])
}

func (c *caller) pause(server types.UID, length time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Now()
	maps.DeleteFunc(c.silentUntil, func(_ types.UID, until time.Time) bool { return until.Before(now) })
	c.silentUntil[server] = now.Add(length)
}
