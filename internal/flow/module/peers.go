package module

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// maxCall is the size limit of a gRPC message. It leaves room for JSON escaping to double the size of a flow's
	// message.
	maxCall = 2 * value.MaxSize
	// connectTimeout is how long one attempt waits for a module to be reachable.
	connectTimeout = 5 * time.Second
	// connectionAge is how often clients must reconnect, which spreads them over the replicas behind a Service.
	connectionAge = time.Minute
	pingInterval  = 10 * time.Second
)

// peers is the controller for FlowModules. It keeps a gRPC connection to each of the other modules. On the leader, it
// also writes this module's address and components to its FlowModule's status.
type peers struct {
	*replica
	queue queue
	// self is this replica's holder identity in the Lease.
	self  atomic.Pointer[string]
	mu    sync.RWMutex
	conns map[string]*peer
}

type peer struct {
	*grpc.ClientConn
	address string
	calls   sync.WaitGroup
}

func (p *peers) setUp(r *replica, manager ctrl.Manager) error {
	p.replica = r
	p.conns = map[string]*peer{}
	return ctrl.NewControllerManagedBy(manager).For(&v1alpha1.FlowModule{}).WatchesRawSource(&p.queue).Complete(p)
}

// Reconcile connects to another module, or updates the status of this one.
func (p *peers) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var module v1alpha1.FlowModule
	err := p.cached.Get(ctx, request.NamespacedName, &module)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if request.Name == v1alpha1.StandardModule && err == nil {
		p.durable.setSpec(module.Spec.Store)
	}
	if request.Name != p.Name {
		return ctrl.Result{}, p.connect(request.Name, module.Status.Address)
	}
	if err != nil || p.leading() == nil {
		return ctrl.Result{}, nil
	}
	announced := module.DeepCopy()
	announced.Status.Address = p.Advertise
	announced.Status.Version = p.Version
	announced.Status.Leader = *p.self.Load()
	announced.Status.Components = Describe(p.Components)
	return ctrl.Result{}, p.patchStatus(ctx, &module, announced)
}

// connect points the connection to a module at address, or removes it if address is empty. A connection that is
// replaced is closed once its calls have finished.
func (p *peers) connect(module, address string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.conns[module]; old != nil {
		if old.address == address {
			return nil
		}
		delete(p.conns, module)
		go func() {
			old.calls.Wait()
			_ = old.Close()
		}()
	}
	if address == "" {
		return nil
	}
	quick := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}
	conn, err := grpc.NewClient(
		"passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(p.identity)),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quick, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingInterval}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxCall)),
	)
	if err != nil {
		return err
	}
	p.conns[module] = &peer{ClientConn: conn, address: address}
	return nil
}

// acquire waits for a ready connection to a module. The caller must call calls.Done on it afterwards.
func (p *peers) acquire(ctx context.Context, module string) (*peer, error) {
	var deadline time.Time
	for deadline.IsZero() || time.Now().Before(deadline) {
		p.mu.RLock()
		conn := p.conns[module]
		ready := conn != nil && conn.GetState() == connectivity.Ready
		if ready {
			conn.calls.Add(1)
		}
		p.mu.RUnlock()
		if ready {
			return conn, nil
		}
		if conn != nil {
			conn.Connect()
		}
		if deadline.IsZero() {
			deadline = p.deadlineFor(ctx, connectTimeout)
		}
		if err := engine.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, status.Errorf(codes.Unavailable, "it does not answer; kubectl get flowmodule %s says why", module)
}
