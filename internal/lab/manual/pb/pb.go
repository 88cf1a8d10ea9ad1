// Package pb stands in for the code that a user generates from the Open
// Inference Protocol's definition. It has only the three health calls, with
// their real names and field numbers.
package pb

import (
	"context"

	"google.golang.org/grpc"
)

// The messages. The protobuf runtime encodes them by their tags.
//
//nolint:revive // named by the protocol, as generated code is
type (
	ServerLiveRequest  struct{ message }
	ServerReadyRequest struct{ message }
	ModelReadyRequest  struct {
		message
		Name    string `protobuf:"bytes,1,opt,name=name,proto3"`
		Version string `protobuf:"bytes,2,opt,name=version,proto3"`
	}
	ServerLiveResponse struct {
		message
		Live bool `protobuf:"varint,1,opt,name=live,proto3"`
	}
	ServerReadyResponse struct {
		message
		Ready bool `protobuf:"varint,1,opt,name=ready,proto3"`
	}
	ModelReadyResponse ServerReadyResponse
)

// message marks a struct as a message. None is reused or printed.
type message struct{}

func (message) ProtoMessage()  {}
func (message) Reset()         {}
func (message) String() string { return "message" }

// UnimplementedGRPCInferenceServiceServer is what a service embeds.
type UnimplementedGRPCInferenceServiceServer struct{}

// A Server answers the health calls.
type Server interface {
	ServerLive(context.Context, *ServerLiveRequest) (*ServerLiveResponse, error)
	ServerReady(context.Context, *ServerReadyRequest) (*ServerReadyResponse, error)
	ModelReady(context.Context, *ModelReadyRequest) (*ModelReadyResponse, error)
}

// Register adds the service to a gRPC server.
func Register(server *grpc.Server, s Server) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "inference.GRPCInferenceService",
		Methods:     []grpc.MethodDesc{method("ServerLive", s.ServerLive), method("ServerReady", s.ServerReady), method("ModelReady", s.ModelReady)},
	}, nil)
}

// method uses any because gRPC's handlers do.
func method[In, Out any](name string, call func(context.Context, *In) (*Out, error)) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		in := new(In)
		if err := decode(in); err != nil {
			return nil, err
		}
		return call(ctx, in)
	}}
}
