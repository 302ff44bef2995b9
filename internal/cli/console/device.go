package console

import (
	"fmt"
	"net/http"
	"sync"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func (c *caller) screenshot(request *http.Request) ([]byte, error) {
	device, err := objectAs[*v1alpha1.RedroidInstance](c, request, "has no screen")
	if err != nil {
		return nil, err
	}
	if c.kubeconfig == nil {
		return nil, httpError{http.StatusNotImplemented, "the shared console has no adb; run: dormouse console"}
	}
	// The reason why a tunnel or a wake failed is written only to Progress. The page's user cannot see the terminal, so
	// capture it and add it to the error.
	output := &progressBuffer{}
	cluster := *c.Cluster
	cluster.Progress = output
	picture, err := cluster.Screenshot(request.Context(), device)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, output)
	}
	return picture, nil
}

// progressBuffer is a writer that keeps the beginning of what is written to it. It is safe for concurrent use.
type progressBuffer struct {
	mu   sync.Mutex
	text string
}

func (b *progressBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = health.Clip(b.text + string(data))
	return len(data), nil
}

func (b *progressBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text
}
