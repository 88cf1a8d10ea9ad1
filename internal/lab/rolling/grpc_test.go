package rolling

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/soheilhy/cmux"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // lets a client watch
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/health/health/grpchealth"
)

type grpcService struct {
	testpb.UnimplementedTestServiceServer
	*replica
}

func (s grpcService) UnaryCall(context.Context, *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	s.served.Add(1)
	return new(testpb.SimpleResponse), nil
}

func (s grpcService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return unlessEOF(err)
		}
		s.served.Add(1)
		if err := stream.Send(new(testpb.StreamingOutputCallResponse)); err != nil {
			return err
		}
	}
}

func (s grpcService) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	return s.sendNews(func() error { return stream.Send(new(testpb.StreamingOutputCallResponse)) })
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func newGRPCServer(r *replica) *grpc.Server {
	server := grpc.NewServer(grpchealth.ServerOptions(r.drainer, nil)...)
	testpb.RegisterTestServiceServer(server, grpcService{replica: r})
	answers, _ := grpchealth.NewServer(r.reg, grpchealth.ServerConfig{}) // without services it cannot fail
	healthpb.RegisterHealthServer(server, answers)
	return server
}

func serveGRPC(r *replica, l net.Listener) {
	server := newGRPCServer(r)
	go func() { _ = server.Serve(l) }()
	r.servers = append(r.servers, grpchealth.Stopper(server))
}

func serveGRPCThroughHTTP(r *replica, l net.Listener) {
	server := newGRPCServer(r)
	serveHandler(r, l, server.ServeHTTP)
	r.servers = append(r.servers, grpchealth.Stopper(server))
}

func serveBehindCmux(r *replica, l net.Listener) {
	mux := cmux.New(l)
	serveGRPC(r, mux.MatchWithWriters(cmux.HTTP2MatchHeaderFieldSendSettings("content-type", "application/grpc")))
	serveHTTP(0)(r, mux.Match(cmux.Any()))
	go func() { _ = mux.Serve() }()
}

// watching is the part of a client's configuration that makes it watch health.
const watching = `, "healthCheckConfig": {"serviceName": ""}`

// oneAddress is a Service's, and manyAddresses are those of a headless one.
func oneAddress(s *service) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return s.dial(ctx, "tcp", addr) })
}

func manyAddresses(s *service) grpc.DialOption {
	names := manual.NewBuilderWithScheme("passthrough")
	state := func() (state resolver.State) {
		for _, r := range s.endpoints {
			state.Addresses = append(state.Addresses, resolver.Address{Addr: r.addr})
		}
		return state
	}
	names.InitialState(state())
	s.changed = func() { names.UpdateState(state()) }
	return grpc.WithResolvers(names)
}

// dialGRPC returns a client without a retry policy.
func dialGRPC(t *testing.T, find grpc.DialOption, config string) testpb.TestServiceClient {
	conn, err := grpc.NewClient("passthrough:///service", grpc.WithTransportCredentials(insecure.NewCredentials()), find,
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]`+config+`}`))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return testpb.NewTestServiceClient(conn)
}

func callGRPC(find func(*service) grpc.DialOption, config string) func(*testing.T, *service) func() error {
	return func(t *testing.T, s *service) func() error {
		client := dialGRPC(t, find(s), config)
		return func() error {
			_, err := client.UnaryCall(t.Context(), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: []byte(order)}})
			return err
		}
	}
}

func streamGRPC(t *testing.T, s *service) func() error {
	client := dialGRPC(t, oneAddress(s), "")
	return func() error {
		stream, err := client.FullDuplexCall(t.Context())
		if err != nil {
			return err
		}
		for range 20 {
			_ = stream.Send(new(testpb.StreamingOutputCallRequest)) // Recv gives the cause
			if _, err := stream.Recv(); err != nil {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
		_ = stream.CloseSend() // likewise
		_, err = stream.Recv()
		return unlessEOF(err)
	}
}

func followGRPC(t *testing.T, s *service) func() error {
	client := dialGRPC(t, oneAddress(s), "")
	return func() error {
		stream, err := client.StreamingOutputCall(t.Context(), new(testpb.StreamingOutputCallRequest))
		for err == nil {
			_, err = stream.Recv()
		}
		return unlessEOF(err)
	}
}
