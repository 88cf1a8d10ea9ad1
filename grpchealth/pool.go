package grpchealth

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"github.com/health/health"
)

// A Pool keeps one connection to each peer, for calls and for probes alike, so that
// a probe speaks for the connection that calls use. It is safe for concurrent use.
//
// A connection is made when it is first asked for, tries again at least once a
// second, and is closed once it has had no call for a minute.
//
// A connection that goes silent, as when a firewall forgets it, is dialled again 4s
// after the first call or probe that gets no answer. The server needs no setting for
// that, nor a health service. Calls that are running stay on the old connection, so
// none is cut if the server was only slow.
type Pool struct {
	opts []grpc.DialOption

	mu        sync.Mutex
	conns     map[string]*pooled // nil once closed
	nextSweep time.Time
}

const (
	// poolIdle is how long a connection is kept without a call.
	poolIdle = time.Minute

	// pingAfter is the silence after which a connection with calls is pinged, which ends
	// calls that have no deadline if it is dead. By default a server hangs up on a client
	// that pings more often than every five minutes.
	pingAfter   = 6 * time.Minute
	pingTimeout = 20 * time.Second
)

// NewPool returns an empty pool. opts are those of [grpc.NewClient], and must give
// the transport's credentials.
func NewPool(opts ...grpc.DialOption) *Pool {
	pauses := backoff.DefaultConfig
	pauses.BaseDelay, pauses.MaxDelay = 100*time.Millisecond, time.Second
	defaults := []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: 5 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
	}
	return &Pool{opts: append(defaults, opts...), conns: map[string]*pooled{}}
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
		var err error
		if c, err = newPooled(addr, p.opts); err != nil {
			return nil, err
		}
		p.conns[addr] = c
	}
	c.lastUsed = now
	return c.conn, nil
}

// sweepLocked closes the connections that are idle.
func (p *Pool) sweepLocked(now time.Time) {
	p.nextSweep = now.Add(poolIdle / 4)
	for addr, c := range p.conns {
		if c.calls.Load() > 0 {
			c.lastUsed = now
		} else if now.Sub(c.lastUsed) > poolIdle {
			delete(p.conns, addr)
			go c.close()
		}
	}
}

// Probe asks a peer's health service about the whole server. It is for the field
// of that name in package backends, and fails as soon as the peer begins to leave.
func (p *Pool) Probe(ctx context.Context, addr string) error {
	conn, err := p.Conn(addr)
	if err != nil {
		return err
	}
	return (&Checker{conn: conn, isOfOneReplica: true}).Check(ctx)
}

// Close closes every connection, which ends its calls. Conn then returns [health.ErrClosed].
func (p *Pool) Close() {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for _, c := range conns {
		c.close()
	}
}
