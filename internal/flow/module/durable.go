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
	// storeTimeout is how long the store may be away before status says so, or a run is refused.
	storeTimeout = 5 * time.Second
)

// durable keeps the connection to the store, and a worker for each durable flow.
type durable struct {
	*replica
	// Workers take no more steps once taking has ended, and drop theirs once abort has.
	taking, abort context.Context

	connecting sync.Mutex
	open       atomic.Pointer[store.Store]
	spec       *v1alpha1.FlowStore

	mu      sync.Mutex
	workers map[string]*worker
	working sync.WaitGroup
}

type worker struct {
	store.Worker
	stop    context.CancelFunc
	trouble atomic.Pointer[error]
}

// follow drops the connection if the store has been moved.
func (d *durable) follow(spec *v1alpha1.FlowStore) {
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

func (d *durable) connect(ctx context.Context) (*store.Store, error) {
	if open := d.open.Load(); open != nil {
		return open, nil
	}
	d.connecting.Lock()
	defer d.connecting.Unlock()
	if open := d.open.Load(); open != nil {
		return open, nil
	} else if ctx.Err() != nil {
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

func (d *durable) credentials(ctx context.Context, secret string) (options []nats.Option, err error) {
	if secret == "" {
		return nil, nil
	}
	data, err := d.Secret(ctx, secret)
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
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(data["ca.crt"]) {
		options = append(options, nats.Secure(&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}))
	}
	return options, err
}

func (r *replica) Store(ctx context.Context, steps []engine.Step) error {
	for deadline := time.Now().Add(storeTimeout); ; {
		open, err := r.durable.connect(ctx)
		if err == nil {
			return open.Put(ctx, steps)
		}
		if time.Now().After(deadline) || engine.Sleep(ctx, reconnectWait) != nil {
			return component.Coded(component.CodeUnavailable, fmt.Errorf("reaching the store: %w", err))
		}
	}
}

// sync starts or stops the worker of a flow, and returns what keeps it from the store.
func (d *durable) sync(name string, running *v1alpha1.Flow, hasNodes bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	wanted := running != nil && running.Spec.Durable && hasNodes && d.taking.Err() == nil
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
		ctx, stop := context.WithCancel(d.taking)
		w = &worker{
			stop:   stop,
			Worker: store.Worker{FlowID: string(restore.ID(running)), Module: d.Name, Perform: d.engine.Perform, Abort: d.abort},
		}
		w.trouble.Store(new(errors.New("connecting to the store")))
		d.workers[name] = w
		d.working.Go(func() { d.work(ctx, name, w) })
	}
	return *w.trouble.Load()
}

func (d *durable) work(ctx context.Context, flow string, w *worker) {
	defer w.Wait()
	report := func(trouble error) {
		if was := w.trouble.Swap(&trouble); fmt.Sprint(*was) != fmt.Sprint(trouble) {
			d.Changed(flow)
		}
	}
	for fine, reported := time.Now(), false; ctx.Err() == nil; _ = engine.Sleep(ctx, reconnectWait) {
		open, err := d.connect(ctx)
		if err == nil {
			began := false
			err = open.Work(ctx, &w.Worker, func() { began, reported = true, false; report(nil) })
			if began {
				fine = time.Now()
			} else if store.Lost(err) && d.open.CompareAndSwap(open, nil) {
				open.Close()
			}
		}
		if err != nil && !reported && time.Since(fine) > storeTimeout {
			reported = true
			report(fmt.Errorf("the store does not answer (%w); check its pod, or spec.store of the FlowModule standard", err))
		}
	}
}

// wait returns once the workers, which stop with the process, have ended their steps.
func (d *durable) wait() {
	// No worker is started after this lock has been held.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.working.Wait()
}
