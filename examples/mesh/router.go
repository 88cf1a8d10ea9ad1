package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/health/health/backends"
	"github.com/health/health/grpchealth"
)

// This file is the application: one gRPC method, which streams a model's tokens.
// Its messages are well-known types, so that it needs no generated code.

const tokenGap = 10 * time.Millisecond

// A router answers for the models that it holds, and forwards the other calls.
type router struct {
	models []string
	peers  *backends.Peers
	pool   *grpchealth.Pool
}

// holdings reads the records. One that is malformed holds nothing.
func holdings(records map[string]string) map[string][]string {
	all := map[string][]string{}
	for addr, record := range records {
		var models []string
		if json.Unmarshal([]byte(record), &models) == nil {
			all[addr] = models
		}
	}
	return all
}

func (r router) service() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{ServiceName: "mesh.Models", Streams: []grpc.StreamDesc{{
		StreamName: "Generate", ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return r.generate(stream) }, // gRPC's signature
	}}}
}

func (r router) generate(stream grpc.ServerStream) error {
	var req structpb.Struct
	if err := stream.RecvMsg(&req); err != nil {
		return err
	}
	model, tokens := req.Fields["model"].GetStringValue(), int(req.Fields["tokens"].GetNumberValue())
	send := func(token string) error { return stream.SendMsg(wrapperspb.String(token)) }
	if slices.Contains(r.models, model) {
		for range tokens {
			time.Sleep(tokenGap)
			if err := send(model); err != nil {
				return err
			}
		}
		return nil
	}
	addr, ok := r.peers.Pick(model)
	if !ok {
		return status.Errorf(codes.NotFound, "nobody holds %q", model)
	}
	conn, err := r.pool.Conn(addr)
	if err != nil {
		return err
	}
	return generate(stream.Context(), conn, model, tokens, send)
}

// generate makes one call, and gives each token to got.
func generate(ctx context.Context, conn *grpc.ClientConn, model string, tokens int, got func(string) error) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/mesh.Models/Generate")
	if err != nil {
		return err
	}
	err = stream.SendMsg(&structpb.Struct{Fields: map[string]*structpb.Value{
		"model": structpb.NewStringValue(model), "tokens": structpb.NewNumberValue(float64(tokens)),
	}})
	for err == nil {
		var token wrapperspb.StringValue
		if err = stream.RecvMsg(&token); err == nil {
			err = got(token.Value)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
