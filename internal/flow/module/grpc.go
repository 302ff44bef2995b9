package module

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	flowv1 "dormouse.dev/dormouse/api/flow/v1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Send implements engine.Host.
func (r *replica) Send(ctx context.Context, step engine.Step) (value.Value, error) {
	var response *flowv1.DeliverResponse
	conn, err := r.peers.acquire(ctx, step.Module)
	if err == nil {
		defer conn.calls.Done()
		response, err = flowv1.NewModuleClient(conn).Deliver(ctx, &flowv1.DeliverRequest{
			Flow:       step.Flow,
			Generation: step.Generation,
			Edge:       step.Edge,
			Run:        step.Run[:],
			Key:        step.Key,
			Parent:     step.Parent,
			Depth:      step.Depth,
			Width:      step.Width,
			Sampled:    step.Sampled,
			Data:       step.Data.AppendJSON(nil),
		})
	}
	if err != nil {
		grpcStatus := status.Convert(err)
		err = fmt.Errorf("sending to the module %s: %s", step.Module, grpcStatus.Message())
		if grpcStatus.Code() == codes.Unavailable {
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

// receiver is the gRPC service through which other modules deliver steps to this one.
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

// Deliver runs a step. A node's failure is returned in the response. A gRPC error means that the step was not started.
func (r *receiver) Deliver(ctx context.Context, in *flowv1.DeliverRequest) (*flowv1.DeliverResponse, error) {
	data, err := value.Parse(in.GetData())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if len(in.GetRun()) != len(engine.RunID{}) {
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
	}
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &flowv1.DeliverResponse{Reply: reply.AppendJSON(nil)}, nil
}
