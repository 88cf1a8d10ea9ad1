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
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/traffic"
)

// shop has the health service's methods, so that it can be served under any name.
type shop struct {
	healthpb.UnimplementedHealthServer
	serve func(context.Context) error
}

func (s shop) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return new(healthpb.HealthCheckResponse), s.serve(ctx)
}

func (s shop) Watch(_ *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	return s.serve(stream.Context())
}

// fails makes ten calls, and reports whether they counted as failures. The generated code gives
// every unary call the health service's name, so the first interceptor renames it.
func fails(t *testing.T, service string, stream bool, patience time.Duration, serve func(context.Context) error) (failed bool) {
	synctest.Test(t, func(t *testing.T) {
		c := traffic.New(nil, traffic.Config{})
		reg := healthtest.New(t, health.Check{Name: "traffic", Checker: c})
		outermost := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			defer func() { _ = recover() }()
			info.FullMethod, _ = grpc.Method(ctx)
			return next(ctx, req)
		}
		server := grpc.NewServer(grpc.ChainUnaryInterceptor(outermost, grpchealth.UnaryInterceptor(c)), grpc.StreamInterceptor(grpchealth.StreamInterceptor(c)))
		desc := healthpb.Health_ServiceDesc
		desc.ServiceName = service
		server.RegisterService(&desc, shop{serve: serve})
		l := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(l) }()
		defer server.Stop()
		conn, err := grpc.NewClient("passthrough:shop", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()

		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		method := map[bool]string{false: "/Check", true: "/Watch"}[stream]
		for range 10 {
			go func() {
				_ = conn.Invoke(ctx, "/"+service+method, new(healthpb.HealthCheckRequest), new(healthpb.HealthCheckResponse))
			}()
		}
		time.Sleep(20 * time.Second)
		res, _ := reg.Result("traffic")
		failed = res.Err != nil
	})
	return failed
}

func TestWhichCallsAreTheReplicasFailures(t *testing.T) {
	own := map[codes.Code]bool{codes.Unknown: true, codes.Internal: true, codes.Unavailable: true, codes.DataLoss: true, codes.DeadlineExceeded: true}
	broken := func(context.Context) error { return status.Error(codes.Internal, "") }
	hangs := func(ctx context.Context) error { <-ctx.Done(); return status.FromContextError(ctx.Err()).Err() }
	for _, stream := range []bool{false, true} {
		for code := range codes.Unauthenticated + 1 {
			assert.Equal(t, own[code], fails(t, "shop", stream, time.Hour, func(context.Context) error { return status.Error(code, "") }), code)
		}
		assert.False(t, fails(t, "grpc.health.v1.Health", stream, time.Hour, broken))
		assert.False(t, fails(t, "shop", stream, time.Hour, func(ctx context.Context) error { traffic.Ignore(ctx); return broken(ctx) }))
		assert.False(t, fails(t, "shop", stream, 10*time.Millisecond, hangs))
		assert.Equal(t, !stream, fails(t, "shop", stream, 100*time.Millisecond, hangs))
		assert.Equal(t, !stream, fails(t, "shop", stream, time.Hour, hangs))
	}
	assert.True(t, fails(t, "shop", false, time.Hour, func(context.Context) error { panic("oops") }))
}
