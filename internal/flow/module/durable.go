package module

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"k8s.io/apimachinery/pkg/api/equality"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/store"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

const (
	reconnectWait = 250 * time.Millisecond
	// storeTimeout is how long the store may be unreachable before the status reports it, or a new run is rejected.
	storeTimeout = 5 * time.Second
)

// durable keeps the connection to the store, and a worker for each durable flow.
type durable struct {
	*replica
	// Workers stop fetching steps when accepting is cancelled, and abandon their running steps when abort is cancelled.
	accepting, abort context.Context

	// connecting serializes connection attempts, and guards spec.
	connecting sync.Mutex
	open       atomic.Pointer[store.Store]
	spec       *v1alpha1.FlowStore

	mu      sync.Mutex
	workers map[string]*worker
	working sync.WaitGroup
}

type worker struct {
	store.Worker
	stop      context.CancelFunc
	lastError atomic.Pointer[error]
}

// setSpec closes the connection if spec.store has changed since it was opened. The next call to connect uses the new
// spec.
func (d *durable) setSpec(spec *v1alpha1.FlowStore) {
	d.connecting.Lock()
	defer d.connecting.Unlock()
	if !equality.Semantic.DeepEqual(spec, d.spec) {
		d.close()
	}
}

func (d *durable) close() {
	if open := d.open.Swap(nil); open != nil {
		open.Close()
	}
}

// connect returns the shared connection to the store, and opens it if necessary.
func (d *durable) connect(ctx context.Context) (*store.Store, error) {
	if open := d.open.Load(); open != nil {
		return open, nil
	}
	d.connecting.Lock()
	defer d.connecting.Unlock()
	if open := d.open.Load(); open != nil {
		return open, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	var standard v1alpha1.FlowModule
	if err := d.cached.Get(ctx, d.key(v1alpha1.StandardModule), &standard); err != nil {
		return nil, err
	}
	d.spec = standard.Spec.Store
	spec := cmp.Or(d.spec, &v1alpha1.FlowStore{})
	url := "tls://" + d.StoreAddress
	options := []nats.Option{nats.Secure(d.identity)}
	if spec.URL != "" {
		var err error
		options, err = d.credentials(ctx, spec.SecretName)
		if err != nil {
			return nil, err
		}
		url = spec.URL
	}
	open, err := store.Open(ctx, url, d.Namespace, int(max(spec.Replicas, 1)), options...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	d.open.Store(open)
	return open, nil
}

// credentials returns the options for authenticating to an external NATS server with the named Secret.
func (d *durable) credentials(ctx context.Context, secret string) (options []nats.Option, err error) {
	if secret == "" {
		return nil, nil
	}
	data, err := d.Secret(ctx, secret)
	if err != nil {
		return nil, err
	}
	text := func(key string) string { return strings.TrimSpace(string(data[key])) }
	switch creds := data["creds"]; {
	case creds != nil:
		jwt, jwtErr := nkeys.ParseDecoratedJWT(creds)
		key, keyErr := nkeys.ParseDecoratedNKey(creds)
		if jwtErr != nil || keyErr != nil {
			return nil, fmt.Errorf("the key creds of the Secret %s is not a NATS credentials file", secret)
		}
		options = append(options, nats.UserJWT(func() (string, error) { return jwt, nil }, key.Sign))
	case text("token") != "":
		options = append(options, nats.Token(text("token")))
	case text("username") != "":
		options = append(options, nats.UserInfo(text("username"), text("password")))
	}
	roots := x509.NewCertPool()
	if roots.AppendCertsFromPEM(data["ca.crt"]) {
		options = append(options, nats.Secure(&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}))
	}
	return options, nil
}

// await is connect, which it tries for as long as the store may be away.
func (d *durable) await(ctx context.Context) (*store.Store, error) {
	open, err := d.connect(ctx)
	if err == nil {
		return open, nil
	}
	for deadline := d.deadlineFor(ctx, storeTimeout); time.Now().Before(deadline) && engine.Sleep(ctx, reconnectWait) == nil; {
		if open, err = d.connect(ctx); err == nil {
			return open, nil
		}
	}
	return nil, fmt.Errorf("reaching the store: %w", err)
}

// Store implements engine.Host.
func (r *replica) Store(ctx context.Context, steps []engine.Step) error {
	open, err := r.durable.await(ctx)
	if err != nil {
		return component.Coded(component.CodeUnavailable, err)
	}
	return open.Put(ctx, steps)
}

// flowWithSteps names a flow that may have steps in the store, or returns "".
func (d *durable) flowWithSteps() (flow string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, w := range d.workers {
		if !w.HasNoSteps() {
			flow = max(flow, name)
		}
	}
	return flow
}

// sync starts or stops the worker of a flow. It returns the reason why the worker cannot reach the store, if there is
// one.
func (d *durable) sync(name string, running *v1alpha1.Flow, hasNodes bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	wanted := running != nil && running.Spec.Durable && hasNodes && d.accepting.Err() == nil
	w := d.workers[name]
	if w != nil && (!wanted || w.FlowID != string(restore.ID(running))) {
		w.stop()
		w = nil
		delete(d.workers, name)
	}
	if !wanted {
		return nil
	}
	if w == nil {
		ctx, stop := context.WithCancel(d.accepting)
		w = &worker{
			stop: stop,
			Worker: store.Worker{
				FlowID:  string(restore.ID(running)),
				Module:  d.Name,
				Perform: d.engine.Perform,
				Full:    d.engine.Full,
				Abort:   d.abort,
			},
		}
		w.lastError.Store(new(errConnecting))
		d.workers[name] = w
		d.working.Go(func() { d.work(ctx, name, w) })
	}
	return *w.lastError.Load()
}

// errConnecting is a worker's state until it has first reached the store, as after each wake.
var errConnecting = errors.New("connecting to the store")

// work runs a flow's stored steps until ctx is cancelled, and reconnects after errors. An outage is reported in the
// status only once it has lasted for storeTimeout.
func (d *durable) work(ctx context.Context, flow string, w *worker) {
	defer w.Wait()
	report := func(err error) {
		previous := w.lastError.Swap(&err)
		if fmt.Sprint(*previous) != fmt.Sprint(err) {
			d.Changed(flow)
		}
	}
	lastHealthy := time.Now()
	reported := false
	for ctx.Err() == nil {
		open, err := d.connect(ctx)
		if err == nil {
			started := false
			err = open.Work(ctx, &w.Worker, func() {
				started = true
				reported = false
				report(nil)
			})
			if started {
				lastHealthy = time.Now()
			} else if store.Lost(err) {
				d.discard(open)
			}
		}
		if err != nil && !reported && time.Since(lastHealthy) > storeTimeout {
			reported = true
			report(fmt.Errorf("the store does not answer (%w); check its pod, or spec.store of the FlowModule standard", err))
		}
		_ = engine.Sleep(ctx, reconnectWait)
	}
}

// discard closes a broken connection, unless another worker has already replaced it.
func (d *durable) discard(broken *store.Store) {
	if d.open.CompareAndSwap(broken, nil) {
		broken.Close()
	}
}

// wait blocks until all workers have finished their steps. Call it only after accepting has been cancelled.
func (d *durable) wait() {
	// sync checks accepting under this lock, so no worker can start once the lock has been taken here.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.working.Wait()
}
