package grpchealth

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/health/health/drain"
	"github.com/health/health/internal/usercode"
)

// Stopper returns what [drain.Drainer.Shutdown] needs to stop a gRPC server. It
// stops the server gracefully, and by force when time runs out. It then returns
// at once, although GracefulStop and Stop can both block: on a connection that
// has not finished its handshake, or a handler that ignores its context. So do
// not also defer Stop. If the server is also served through its ServeHTTP, give
// Shutdown that HTTP server too: it is stopped first.
//
// Give the server a [grpc.ConnectionTimeout] under a fifth of the drain's
// Timeout. Until every handshake has ended, no client is told to leave.
//
// A nil server gives nil, which Shutdown refuses.
func Stopper(server *grpc.Server) drain.Server {
	if server == nil {
		return nil
	}
	return drain.Part{
		Stage:  drain.InnerServers,
		Server: drain.ServerFunc(func(ctx context.Context) error { return stop(ctx, server) }),
	}
}

func stop(ctx context.Context, server *grpc.Server) error {
	stopped := make(chan error, 1)
	if ctx.Err() == nil {
		go usercode.Run(func() error { server.GracefulStop(); return nil }, func(err error) { stopped <- err })
	}
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
		go server.Stop()
		return ctx.Err()
	}
}

// DrainOption lets a drainer see a gRPC server's traffic. The first call on each
// connection restarts the quiet period, since it shows that a load balancer still
// sends clients here. Later calls do not: a client keeps its connection until the
// server stops, and then moves without losing a call. Probes never count.
//
// With it, the health service's Watch reports the drain only to those who do nothing but
// watch. A client that makes calls would fail them, and not look for another server before
// this one stops.
//
// It moves no client while the process goes on, as in maintenance. [ServerOptions] does that too.
//
// A nil drainer gives an option that does nothing.
func DrainOption(drainer *drain.Drainer) grpc.ServerOption {
	if drainer == nil {
		return grpc.EmptyServerOption{}
	}
	return grpc.StatsHandler(&tracker{drainer: drainer, sockets: newSockets()})
}

// ServerOptions returns the options that tie a gRPC server to a drainer, as [Join] does:
// [DrainOption], a [grpc.ConnectionTimeout] of 3s, and credentials through which the drainer can
// send a client to another replica without losing a call.
//
// creds are the server's own, and nil means plain text. Do not also use [grpc.Creds]: the later
// of the two takes the other's place. With a nil drainer, the server gets creds as they are.
func ServerOptions(drainer *drain.Drainer, creds credentials.TransportCredentials) []grpc.ServerOption {
	return (&tracker{drainer: drainer, sockets: newSockets()}).options(creds)
}

// handshakeLimit is short because a server that stops tells no client to leave until every
// handshake has ended.
const handshakeLimit = 3 * time.Second

func (t *tracker) options(creds credentials.TransportCredentials) []grpc.ServerOption {
	if t.drainer == nil {
		return []grpc.ServerOption{grpc.Creds(creds), grpc.ConnectionTimeout(handshakeLimit)}
	}
	return []grpc.ServerOption{
		grpc.Creds(movableCreds{creds, t.sockets}),
		grpc.ConnectionTimeout(handshakeLimit),
		grpc.StatsHandler(t),
	}
}
