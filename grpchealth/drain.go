package grpchealth

import (
	"context"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/health/health/drain"
)

// Stopper returns what [drain.Drainer.Shutdown] needs to stop a gRPC server. It
// stops the server gracefully, and by force when time runs out. It then returns
// at once, although GracefulStop and Stop can both block: on a connection that
// has not finished its handshake, or a handler that ignores its context. So do
// not also defer Stop.
//
// Give the server a [grpc.ConnectionTimeout] under a fifth of the drain's
// Timeout. Until every handshake has ended, no client is told to leave.
//
// A nil server gives nil, which Shutdown refuses.
func Stopper(server *grpc.Server) drain.Server {
	if server == nil {
		return nil
	}
	return drain.ServerFunc(func(ctx context.Context) error {
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			server.GracefulStop()
		}()
		select {
		case <-stopped:
			return nil
		case <-ctx.Done():
			go server.Stop()
			return ctx.Err()
		}
	})
}

// DrainOption lets a drainer see a gRPC server's traffic. The first call on each
// connection restarts the quiet period, since it shows that a load balancer still
// sends clients here. Later calls do not: a client keeps its connection until the
// server stops, and then moves without losing a call. Health calls never count.
//
// A nil drainer gives an option that does nothing.
func DrainOption(drainer *drain.Drainer) grpc.ServerOption {
	if drainer == nil {
		return grpc.EmptyServerOption{}
	}
	return grpc.StatsHandler(newcomers{drainer})
}

// newcomers touches a drainer once for each connection.
type newcomers struct{ drainer *drain.Drainer }

func (n newcomers) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, n, new(atomic.Bool))
}

func (n newcomers) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	called, ok := ctx.Value(n).(*atomic.Bool)
	if ok && !strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") && called.CompareAndSwap(false, true) {
		n.drainer.Touch()
	}
	return ctx
}

func (newcomers) HandleConn(context.Context, stats.ConnStats) {}
func (newcomers) HandleRPC(context.Context, stats.RPCStats)   {}
