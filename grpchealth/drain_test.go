package grpchealth_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
)

// A drainedServer answers every method with one handler.
type drainedServer struct {
	*bufconn.Listener
	drainer *drain.Drainer
	server  *grpc.Server
}

func startDrained(t *testing.T, cfg drain.Config, handle func()) drainedServer {
	drainer, err := drain.New(healthtest.New(t), cfg)
	require.NoError(t, err)
	s := drainedServer{bufconn.Listen(1 << 16), drainer, grpc.NewServer(grpchealth.DrainOption(drainer),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			handle()
			return stream.SendMsg(new(healthpb.HealthCheckResponse))
		}))}
	go func() { _ = s.server.Serve(s) }()
	return s
}

func (s drainedServer) connect(t *testing.T) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///server", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.DialContext(ctx) }))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func invoke(conn *grpc.ClientConn, method string) error {
	return conn.Invoke(context.Background(), method, new(healthpb.HealthCheckRequest), new(healthpb.HealthCheckResponse))
}

func TestOnlyNewClientsHoldADrain(t *testing.T) {
	for _, tc := range []struct {
		method    string
		reconnect bool
		want      time.Duration
	}{
		{"/shop.Orders/Get", false, 7 * time.Second},
		{"/shop.Orders/Get", true, 11500 * time.Millisecond},
		{"/grpc.health.v1.Health/Check", true, 7 * time.Second},
		{"/AWS.ALB/healthcheck", true, 7 * time.Second},
		{"/inference.GRPCInferenceService/ServerReady", true, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startDrained(t, drain.Config{}, func() {})
			conn, start, took := s.connect(t), time.Now(), make(chan time.Duration, 1)
			go func() {
				assert.NoError(t, s.drainer.Shutdown(grpchealth.Stopper(s.server)))
				took <- time.Since(start)
			}()
			time.Sleep(500 * time.Millisecond)
			for range 10 {
				if tc.reconnect {
					conn = s.connect(t)
				}
				assert.Equal(t, time.Since(start) < tc.want, invoke(conn, tc.method) == nil, tc)
				time.Sleep(time.Second)
			}
			assert.Equal(t, tc.want, (<-took).Truncate(500*time.Millisecond), tc)
		})
	}
}

// This runs in real time: gRPC waits for handlers under a mutex, which would
// stop synctest's clock.
func TestAStopperReturnsThoughAHandlerIgnoresItsContext(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	s := startDrained(t, drain.Config{}, func() { close(entered); <-release })
	conn, result := s.connect(t), make(chan error)
	go func() { result <- invoke(conn, "/shop.Orders/Get") }()
	<-entered
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, grpchealth.Stopper(s.server).Shutdown(ctx), context.DeadlineExceeded)
	assert.Error(t, <-result, "the call is cut")

	assert.ErrorContains(t, s.drainer.Shutdown(grpchealth.Stopper(nil)), "a server is nil")
}
