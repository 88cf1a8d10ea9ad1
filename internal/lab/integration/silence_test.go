package integration

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	stockhealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health"
	"github.com/health/health/grpchealth"
	"github.com/health/health/internal/lab"
)

func TestAPoolDialsASilentConnectionAgain(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	listener, err := lab.Listen()
	require.NoError(t, err)
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, stockhealth.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	link := lab.LinkFor(t, listener.Addr().String(), listener.Addr().String())
	pool := grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()))
	defer pool.Close()

	// One connection carries only probes, and the other only the application's calls.
	probe := health.CheckerFunc(func(ctx context.Context) error { return pool.Probe(ctx, link[0].Addr()) })
	conn, err := pool.Conn(link[1].Addr())
	require.NoError(t, err)
	call := grpchealth.New(conn, grpchealth.Config{})
	awaitResult(t, probe, nil)
	awaitResult(t, call, nil)

	const timeout = 300 * time.Millisecond
	link[0].Sever()
	link[1].Sever()
	require.Error(t, attemptWithin(probe, timeout))
	require.Error(t, attemptWithin(call, timeout))
	lab.Await(t, "probes pass again", func() bool { return attemptWithin(probe, timeout) == nil })
	lab.Await(t, "calls work again", func() bool { return attemptWithin(call, timeout) == nil })
}
