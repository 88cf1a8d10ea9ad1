package manual

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	grpcserver "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/grpchealth"
)

func reconnectSoon() grpc.DialOption {
	pauses := backoff.DefaultConfig
	pauses.MaxDelay = 2 * time.Second
	return grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: 20 * time.Second})
}

func TestAnUpstreamIsBackSoonAfterALongOutage(t *testing.T) {
	copied(t, "grpc_test.go", block(t, "grpc.md", "func reconnectSoon"))
	synctest.Test(t, func(t *testing.T) {
		assert.Less(t, lagAfterAnOutage(t, reconnectSoon()), 3*time.Second)
		assert.Greater(t, lagAfterAnOutage(t, grpc.EmptyDialOption{}), 90*time.Second)
	})
}

// lagAfterAnOutage returns how long the check goes on failing if the upstream returns
// at the worst moment: just after the client has tried it.
func lagAfterAnOutage(t *testing.T, option grpc.DialOption) time.Duration {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer()
	healthpb.RegisterHealthServer(server, grpcserver.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	var back atomic.Pointer[time.Time]
	began := time.Now()
	conn, err := grpc.NewClient("passthrough:upstream", option, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if back.Load() != nil {
				return listener.DialContext(ctx)
			}
			if now := time.Now(); now.Sub(began) > 10*time.Minute {
				back.Store(&now)
			}
			return nil, errors.New("connection refused")
		}))
	require.NoError(t, err)
	defer conn.Close()
	for upstream := grpchealth.New(conn, grpchealth.Config{}); upstream.Check(t.Context()) != nil; time.Sleep(250 * time.Millisecond) {
		require.Less(t, time.Since(began), time.Hour)
	}
	return time.Since(*back.Load())
}
