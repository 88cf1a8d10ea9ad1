package grpchealth

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/stats"

	"github.com/health/health"
)

// A Pool keeps one connection to each peer, for calls and for probes alike, so that
// a probe speaks for the connection that calls use. It is safe for concurrent use.
//
// A connection is made when it is first asked for, tries again at least once a
// second, and is closed once it has had no call for a minute.
type Pool struct {
	opts []grpc.DialOption

	mu        sync.Mutex
	conns     map[string]*pooled // nil once closed
	nextSweep time.Time
}

type pooled struct {
	conn     *grpc.ClientConn
	calls    atomic.Int64 // that are running
	lastUsed time.Time
}

const poolIdle = time.Minute

// NewPool returns an empty pool. opts are those of [grpc.NewClient], and must give
// the transport's credentials.
func NewPool(opts ...grpc.DialOption) *Pool {
	pauses := backoff.DefaultConfig
	pauses.BaseDelay, pauses.MaxDelay = 100*time.Millisecond, time.Second
	soon := grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: 5 * time.Second})
	return &Pool{opts: append([]grpc.DialOption{soon}, opts...), conns: map[string]*pooled{}}
}

// Conn returns the connection to host:port. Ask for it for each call, and do not close it.
func (p *Pool) Conn(addr string) (*grpc.ClientConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, health.ErrClosed
	}
	now := time.Now()
	if now.After(p.nextSweep) {
		p.sweepLocked(now)
	}
	c := p.conns[addr]
	if c == nil {
		c = new(pooled)
		var err error
		if c.conn, err = grpc.NewClient("passthrough:///"+addr, append([]grpc.DialOption{grpc.WithStatsHandler(c)}, p.opts...)...); err != nil {
			return nil, err
		}
		p.conns[addr] = c
	}
	c.lastUsed = now
	return c.conn, nil
}

func (p *Pool) sweepLocked(now time.Time) {
	p.nextSweep = now.Add(poolIdle / 4)
	for addr, c := range p.conns {
		if c.calls.Load() > 0 {
			c.lastUsed = now
		} else if now.Sub(c.lastUsed) > poolIdle {
			delete(p.conns, addr)
			go c.conn.Close() //nolint:errcheck // it fails only if it is closed already
		}
	}
}

// Probe asks a peer's health service about the whole server. It is for the field
// of that name in package backends.
func (p *Pool) Probe(ctx context.Context, addr string) error {
	conn, err := p.Conn(addr)
	if err != nil {
		return err
	}
	return New(conn, Config{}).Check(ctx)
}

// Close closes every connection, which ends its calls. Conn then returns [health.ErrClosed].
func (p *Pool) Close() {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for _, c := range conns {
		_ = c.conn.Close() // fails only if it is closed already
	}
}

// HandleRPC counts the calls.
func (c *pooled) HandleRPC(_ context.Context, s stats.RPCStats) {
	switch s.(type) {
	case *stats.Begin:
		c.calls.Add(1)
	case *stats.End:
		c.calls.Add(-1)
	}
}

func (*pooled) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*pooled) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*pooled) HandleConn(context.Context, stats.ConnStats)                       {}
