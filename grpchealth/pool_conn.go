package grpchealth

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/health/health/internal/usercode"
)

// A pooled is one connection of a [Pool]. It watches its own calls, and dials again
// when the server has gone silent.
//
// Keepalive pings cannot do that job, since servers hang up on a client that sends
// them often. So when something that was sent gets no answer, the health service is
// asked. Any reply shows that the connection works, also that there is no such service.
type pooled struct {
	addr     string
	conn     *grpc.ClientConn
	resolver *manual.Resolver
	lastUsed time.Time // the pool's lock guards it

	calls      atomic.Int64 // that are running
	received   atomic.Int64 // headers, messages and trailers, of all calls
	unanswered atomic.Bool  // something has been sent since the last was received
	suspicion  *time.Timer  // runs askForSignOfLife
	redials    atomic.Int64
}

const (
	// suspectAfter is how long a connection may give no answer before it is asked for one.
	suspectAfter = time.Second

	// signOfLifeTimeout is how long it then has, before it is dialled again.
	signOfLifeTimeout = 3 * time.Second
)

func newPooled(addr string, opts []grpc.DialOption) (*pooled, error) {
	c := &pooled{addr: addr, resolver: manual.NewBuilderWithScheme("passthrough")}
	c.resolver.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: addr}}})
	own := []grpc.DialOption{grpc.WithStatsHandler(c), grpc.WithResolvers(c.resolver)}
	conn, err := grpc.NewClient("passthrough:///"+addr, append(own, opts...)...)
	if err != nil {
		return nil, err
	}
	c.conn = conn
	c.suspicion = time.AfterFunc(suspectAfter, c.askForSignOfLife)
	c.suspicion.Stop() // until something is sent
	return c, nil
}

func (c *pooled) close() {
	_ = c.conn.Close() // fails only if it is closed already
	c.suspicion.Stop()
}

// HandleRPC counts the calls, and notes what they send and receive.
func (c *pooled) HandleRPC(_ context.Context, event stats.RPCStats) {
	switch event.(type) {
	case *stats.Begin:
		c.calls.Add(1)
		c.expectAnswer() // on a full connection, a call waits before it sends anything
	case *stats.End:
		c.calls.Add(-1)
	case *stats.OutHeader, *stats.OutPayload:
		c.expectAnswer()
	case *stats.InHeader, *stats.InPayload, *stats.InTrailer:
		c.received.Add(1)
		c.unanswered.Store(false)
	}
}

func (c *pooled) expectAnswer() {
	if !c.unanswered.Swap(true) {
		c.suspicion.Reset(suspectAfter)
	}
}

// askForSignOfLife dials again unless something arrives in time.
func (c *pooled) askForSignOfLife() {
	before := c.received.Load()
	if !c.unanswered.Load() {
		return
	}
	if c.conn.GetState() != connectivity.Ready { // gRPC is dialling already
		c.unanswered.Store(false)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), signOfLifeTimeout)
	defer cancel()
	// The call goes through the user's interceptors, which may panic.
	usercode.Run(func() error {
		_, err := healthpb.NewHealthClient(c.conn).Check(ctx, new(healthpb.HealthCheckRequest))
		return err
	}, func(err error) {
		if c.received.Load() != before {
			return
		}
		if status.Code(err) == codes.DeadlineExceeded {
			c.redial()
		}
		c.unanswered.Store(false)
	})
}

// redialKey is the key of the attribute that makes an address look new.
type redialKey struct{}

// redial makes gRPC take the address for a new one. It then connects to it afresh, and
// closes the old connection once the calls on that have ended.
func (c *pooled) redial() {
	again := resolver.Address{Addr: c.addr, Attributes: attributes.New(redialKey{}, c.redials.Add(1))}
	c.resolver.UpdateState(resolver.State{Addresses: []resolver.Address{again}})
}

func (*pooled) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*pooled) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*pooled) HandleConn(context.Context, stats.ConnStats)                       {}
