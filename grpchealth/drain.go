package grpchealth

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"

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
// A nil drainer gives an option that does nothing.
func DrainOption(drainer *drain.Drainer) grpc.ServerOption {
	if drainer == nil {
		return grpc.EmptyServerOption{}
	}
	return grpc.StatsHandler(newcomers{drainer})
}

// newcomers touches a drainer once for each connection.
type newcomers struct{ drainer *drain.Drainer }

// A client is one connection.
type client struct {
	drainer *drain.Drainer
	called  atomic.Bool
}

type clientKey struct{}

func (n newcomers) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	c := &client{drainer: n.drainer}
	// Through ServeHTTP each call looks like a connection, and the drainer sees it anyway.
	c.called.Store(ctx.Value(http.ServerContextKey) != nil)
	return context.WithValue(ctx, clientKey{}, c)
}

func (n newcomers) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	if c, ok := ctx.Value(clientKey{}).(*client); ok && !c.called.Load() && !n.drainer.IsProbe(asRequest(ctx, info.FullMethodName)) {
		c.called.Store(true)
		n.drainer.Touch()
	}
	return ctx
}

// asRequest returns as much of a call as tells a probe.
func asRequest(ctx context.Context, method string) *http.Request {
	header := http.Header{"User-Agent": metadata.ValueFromIncomingContext(ctx, "user-agent")}
	return (&http.Request{Method: http.MethodPost, URL: &url.URL{Path: method}, Header: header, ProtoMajor: 2, Body: http.NoBody}).WithContext(ctx)
}

// mustNotHear returns a function that reports whether a drain has begun, and a watcher may
// have calls to make: it has made some, or a balancer has only just sent it here.
func mustNotHear(ctx context.Context) func() bool {
	c, ok := ctx.Value(clientKey{}).(*client)
	late := ok && c.drainer.HasBegun()
	return func() bool { return late || ok && c.drainer.HasBegun() && c.called.Load() }
}

func (newcomers) HandleConn(context.Context, stats.ConnStats) {}
func (newcomers) HandleRPC(context.Context, stats.RPCStats)   {}
