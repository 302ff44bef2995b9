// Package flowtest runs flows for unit tests.
package flowtest

import (
	"context"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/standalone"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// Name is the name of the Flow that a Bench runs.
	Name = "test"
	// Token is the value of [[secret:vault/token]].
	Token = "s3cr3t+t0ken"
)

// Bench is an engine with the standard components, and one flow.
type Bench struct {
	*engine.Engine
	trace.Recorder
	t          testing.TB
	endpoints  *engine.Endpoints
	generation int64
	mu         sync.Mutex
	shown      []string
}

// New returns a Bench with the standard components and any others that are given.
func New(t testing.TB, more ...component.Definition) *Bench {
	b := &Bench{t: t}
	b.Engine = &engine.Engine{Catalog: standard.Catalog(), Finished: b.Add, Host: &standalone.Host{
		Secrets: map[string]map[string][]byte{"vault": {"token": []byte(Token)}},
		OnShow: func(shown engine.Shown) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.shown = append(b.shown, shown.Data.String())
		},
	}}
	b.Components = append(b.Components, more...)
	b.endpoints = &engine.Endpoints{Engine: b.Engine, Host: "127.0.0.1"}
	t.Cleanup(func() {
		b.Remove(Name)
		b.endpoints.Close(context.Background())
	})
	return b
}

// Try applies a Flow spec, written as inline YAML without the outer braces. It returns the problems, one to a line.
func (b *Bench) Try(spec string) string {
	b.t.Helper()
	b.generation++
	flow := &v1alpha1.Flow{}
	flow.Name = Name
	flow.UID = "uid"
	flow.Generation = b.generation
	if err := yaml.UnmarshalStrict([]byte("{"+strings.ReplaceAll(spec, "\t", " ")+"}"), &flow.Spec); err != nil {
		b.t.Fatal(err)
	}
	var problems []string
	for _, problem := range b.Apply(b.t.Context(), flow) {
		problems = append(problems, problem.String())
	}
	return strings.Join(problems, "\n")
}

// Run applies a spec like Try, and fails the test if it has a problem.
func (b *Bench) Run(spec string) *Bench {
	b.t.Helper()
	if problems := b.Try(spec); problems != "" {
		b.t.Fatal(problems)
	}
	return b
}

// Send delivers JSON to NODE:PORT.
func (b *Bench) Send(ctx context.Context, to, data string) (value.Value, error) {
	message, err := value.Parse([]byte(data))
	if err != nil {
		return message, err
	}
	node, port, _ := strings.Cut(to, ":")
	return b.Signal(ctx, Name, node, port, message)
}

// Shown returns what has reached debug nodes since the last call, as JSON.
func (b *Bench) Shown() (shown []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	shown, b.shown = b.shown, nil
	return shown
}

// URL opens a local port for a node that serves HTTP, and returns its URL.
func (b *Bench) URL(node string) string {
	b.t.Helper()
	if failures := b.endpoints.Sync(b.t.Context(), Name, map[string]int32{node: 0}); len(failures) > 0 {
		b.t.Fatal(failures)
	}
	return "http://" + b.endpoints.Address(Name, node).String()
}

// Contains fails the test unless text has every one of parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in: %s", part, text)
		}
	}
}
