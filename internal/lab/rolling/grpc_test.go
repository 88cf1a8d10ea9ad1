package rolling

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/health/health/drain"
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

func serveGRPC(r *replica, l net.Listener) drain.Server {
	server := grpc.NewServer(grpchealth.DrainOption(r.drainer))
	testpb.RegisterTestServiceServer(server, grpcService{replica: r})
	go func() { _ = server.Serve(l) }()
	return grpchealth.Stopper(server)
}

// plainClient has one connection, and no health checking or retry policy.
func plainClient(t *testing.T, s *service) testpb.TestServiceClient {
	conn, err := grpc.NewClient("passthrough:///service", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return s.dial(ctx, "tcp", addr) }))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return testpb.NewTestServiceClient(conn)
}

func callGRPC(t *testing.T, s *service) func() error {
	client := plainClient(t, s)
	return func() error {
		_, err := client.UnaryCall(t.Context(), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: []byte(order)}})
		return err
	}
}

func streamGRPC(t *testing.T, s *service) func() error {
	client := plainClient(t, s)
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
	client := plainClient(t, s)
	return func() error {
		stream, err := client.StreamingOutputCall(t.Context(), new(testpb.StreamingOutputCallRequest))
		for err == nil {
			_, err = stream.Recv()
		}
		return unlessEOF(err)
	}
}
