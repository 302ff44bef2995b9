// Package standalone hosts flows in one process, with no cluster behind it.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Host implements engine.Host in memory.
type Host struct {
	Secrets map[string]map[string][]byte
	// Connect is called when a node needs access to Kubernetes.
	Connect   func(*v1alpha1.Flow) (*rest.Config, string, error)
	OnShow    func(engine.Shown)
	OnChanged func(flow string)

	mu       sync.Mutex
	metadata map[[2]string]map[string]string
}

// Secret implements engine.Host.
func (h *Host) Secret(_ context.Context, name string) (map[string][]byte, error) {
	if data, ok := h.Secrets[name]; ok {
		return data, nil
	}
	return nil, fmt.Errorf("there is no Secret %s; add a file that has it to the command", name)
}

// Cluster implements engine.Host.
func (h *Host) Cluster(flow *v1alpha1.Flow) (*rest.Config, string, error) { return h.Connect(flow) }

// Metadata implements engine.Host.
func (h *Host) Metadata(flow, node string) map[string]string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.metadata[[2]string{flow, node}]
}

// UpdateMetadata implements engine.Host.
func (h *Host) UpdateMetadata(_ context.Context, flow, node string, edit func(map[string]string) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	edited := map[string]string{}
	maps.Copy(edited, h.metadata[[2]string{flow, node}])
	if err := edit(edited); err != nil {
		return err
	}
	if h.metadata == nil {
		h.metadata = map[[2]string]map[string]string{}
	}
	h.metadata[[2]string{flow, node}] = edited
	return nil
}

// Send implements engine.Host.
func (*Host) Send(_ context.Context, step engine.Step) (value.Value, error) {
	return value.Value{}, fmt.Errorf("the module %s runs only in a cluster", step.Module)
}

// Store implements engine.Host.
func (*Host) Store(context.Context, []engine.Step) error {
	return component.Coded(component.CodeUnavailable, errors.New("a durable flow has a store only in a cluster"))
}

// Show implements engine.Host.
func (h *Host) Show(shown engine.Shown) { h.OnShow(shown) }

// Changed implements engine.Host.
func (h *Host) Changed(flow string) {
	if h.OnChanged != nil {
		h.OnChanged(flow)
	}
}
