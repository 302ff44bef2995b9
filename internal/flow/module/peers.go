package module

import (
	"context"
	"errors"
	"fmt"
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

	flowv1 "dormouse.dev/dormouse/api/flow/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// maxCall allows for JSON that escapes much of a message.
	maxCall = 2 * value.MaxSize
	// connectTimeout is how long one attempt waits for a module to be reachable.
	connectTimeout = 5 * time.Second
	// A connection is renewed this often, so that the replicas behind a Service take turns.
	connectionAge = time.Minute
	pingInterval  = 10 * time.Second
)

// peers follows the FlowModules: it keeps a connection to each of the others, and announces this one.
type peers struct {
	*replica
	queue queue
	// self is this replica's name in the lease.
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
	p.replica, p.conns = r, map[string]*peer{}
	return ctrl.NewControllerManagedBy(manager).For(&v1alpha1.FlowModule{}).WatchesRawSource(&p.queue).Complete(p)
}

func (p *peers) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var module v1alpha1.FlowModule
	err := p.cached.Get(ctx, request.NamespacedName, &module)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if request.Name == v1alpha1.StandardModule && err == nil {
		p.durable.follow(module.Spec.Store)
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

// patchStatus writes what differs between before and after, if anything does.
func (r *replica) patchStatus(ctx context.Context, before, after client.Object) error {
	patch := client.MergeFrom(before)
	if data, err := patch.Data(after); err != nil || string(data) == "{}" {
		return err
	}
	return client.IgnoreNotFound(r.live.Status().Patch(ctx, after, patch))
}

func (p *peers) connect(module, address string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.conns[module]; old != nil && old.address == address {
		return nil
	} else if old != nil {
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
	if err == nil {
		p.conns[module] = &peer{ClientConn: conn, address: address}
	}
	return err
}

// borrow returns a connection that is ready, whose calls the caller must mark done.
func (p *peers) borrow(ctx context.Context, module string) (*peer, error) {
	for deadline := time.Now().Add(connectTimeout); time.Now().Before(deadline); {
		p.mu.RLock()
		conn := p.conns[module]
		ready := conn != nil && conn.GetState() == connectivity.Ready
		if ready {
			conn.calls.Add(1)
		}
		p.mu.RUnlock()
		if ready {
			return conn, nil
		} else if conn != nil {
			conn.Connect()
		}
		if err := engine.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, status.Errorf(codes.Unavailable, "it does not answer; kubectl get flowmodule %s says why", module)
}

func (r *replica) Send(ctx context.Context, step engine.Step) (value.Value, error) {
	var response *flowv1.DeliverResponse
	conn, err := r.peers.borrow(ctx, step.Module)
	if err == nil {
		defer conn.calls.Done()
		response, err = flowv1.NewModuleClient(conn).Deliver(ctx, &flowv1.DeliverRequest{
			Flow: step.Flow, Generation: step.Generation, Edge: step.Edge, Run: step.Run[:], Key: step.Key, Parent: step.Parent,
			Depth: step.Depth, Width: step.Width, Sampled: step.Sampled, Data: step.Data.AppendJSON(nil),
		})
	}
	if err != nil {
		refusal := status.Convert(err)
		err = fmt.Errorf("sending to the module %s: %s", step.Module, refusal.Message())
		if refusal.Code() == codes.Unavailable {
			err = component.Retryable(component.Coded(component.CodeUnavailable, err))
		}
		return value.Value{}, err
	}
	if f := response.GetFailure(); f != nil {
		return value.Value{}, &component.Failure{
			Node:      f.GetNode(),
			Edge:      f.GetEdge(),
			Message:   f.GetMessage(),
			Code:      f.GetCode(),
			Retryable: f.GetRetryable(),
		}
	}
	return value.Parse(response.GetReply())
}

type receiver struct {
	flowv1.UnimplementedModuleServer
	engine *engine.Engine
}

func (r *replica) grpcServer() *grpc.Server {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(r.identity)), grpc.MaxRecvMsgSize(maxCall),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: connectionAge, Time: pingInterval, Timeout: pingInterval}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingInterval / 2}))
	flowv1.RegisterModuleServer(server, &receiver{engine: r.engine})
	return server
}

func (r *receiver) Deliver(ctx context.Context, in *flowv1.DeliverRequest) (*flowv1.DeliverResponse, error) {
	data, err := value.Parse(in.GetData())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	} else if len(in.GetRun()) != len(engine.RunID{}) {
		return nil, status.Error(codes.InvalidArgument, "run must have 16 bytes")
	}
	reply, err := r.engine.Receive(ctx, engine.Step{
		Flow:       in.GetFlow(),
		Generation: in.GetGeneration(),
		Edge:       in.GetEdge(),
		Run:        engine.RunID(in.GetRun()),
		Key:        in.GetKey(),
		Parent:     in.GetParent(),
		Depth:      in.GetDepth(),
		Width:      in.GetWidth(),
		Sampled:    in.GetSampled(),
		Data:       data,
	})
	if f, ok := errors.AsType[*component.Failure](err); ok {
		return &flowv1.DeliverResponse{
			Failure: &flowv1.Failure{Node: f.Node, Edge: f.Edge, Message: f.Message, Code: f.Code, Retryable: f.Retryable},
		}, nil
	} else if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &flowv1.DeliverResponse{Reply: reply.AppendJSON(nil)}, nil
}
