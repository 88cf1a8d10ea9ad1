// Package rolling replaces a replica under load, for each way of serving and of
// talking: once with the servers' own way to stop, and once with a drain.
package rolling

import (
	"context"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

const (
	clients     = 8
	propagation = 300 * time.Millisecond // how long a terminating replica stays an endpoint
	timeout     = 15 * time.Second
	slow        = 4 * time.Second // more than the fifth of that which is always kept
)

type replica struct {
	addr     string
	reg      *health.Registry
	drainer  *drain.Drainer  // nil with the plain stop
	stopping <-chan struct{} // likewise
	servers  []drain.Server
	served   atomic.Int64
	open     atomic.Int64 // connections
	uploads  sync.Map     // the names of temporary files, as keys
	log      lab.Output
}

// A way is one way of talking.
type way struct {
	// serve starts a replica's servers.
	serve func(r *replica, l net.Listener)

	// connect returns one exchange with the service, which all clients repeat.
	connect func(t *testing.T, s *service) func() error
}

// A service is what Kubernetes makes of the replicas.
type service struct {
	mu        sync.Mutex
	endpoints []*replica
	turn      int
	changed   func() // may be nil
}

func (s *service) pick() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	return s.endpoints[s.turn%len(s.endpoints)].addr
}

// dial balances connections, as kube-proxy does: an open one stays where it is.
func (s *service) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", s.pick())
}

func (s *service) set(endpoints ...*replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endpoints = slices.Clone(endpoints); s.changed != nil {
		s.changed()
	}
}

// exitListener ends its connections as the exit of a process does.
type exitListener struct {
	net.Listener
	exited context.Context
	open   *atomic.Int64
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error { c.closed(); return c.Conn.Close() }

func (l exitListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	context.AfterFunc(l.exited, func() { _ = conn.Close() })
	return &countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

func (w way) start(t *testing.T, drained bool) (_ *replica, exit func()) {
	l, err := lab.Listen()
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	r := &replica{addr: l.Addr().String()}
	r.reg = healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	if drained {
		r.drainer, err = drain.New(r.reg, drain.Config{Delay: time.Second, Quiet: 500 * time.Millisecond, Timeout: timeout})
		require.NoError(t, err)
		r.stopping = r.drainer.Stopping()
	}
	exited, exit := context.WithCancel(context.Background())
	t.Cleanup(exit)
	w.serve(r, exitListener{l, exited, &r.open})
	return r, exit
}

func (r *replica) stop(t *testing.T) {
	if r.drainer != nil {
		assert.NoError(t, r.drainer.Shutdown(r.servers...))
		lab.Await(t, "it has closed its connections", func() bool { return r.open.Load() == 0 })
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	for _, s := range r.servers {
		_ = s.Shutdown(ctx) // what it costs is counted
	}
}

type outcome struct {
	sent  int
	lost  []error
	files int // that are left behind
	log   string
}

// restart replaces the one replica that has all the load.
func (w way) restart(t *testing.T, drained bool) (o outcome) {
	s := new(service)
	old, exit := w.start(t, drained)
	s.set(old)
	exchange := w.connect(t, s)

	var mu sync.Mutex
	var wg sync.WaitGroup
	load, endLoad := context.WithCancel(t.Context())
	defer wg.Wait()
	defer endLoad()
	for i := range clients {
		wg.Go(func() {
			<-time.After(time.Duration(i) * 100 * time.Millisecond) // so that slow requests are spread
			for tick := time.Tick(20 * time.Millisecond); load.Err() == nil; <-tick {
				err := exchange()
				mu.Lock()
				if o.sent++; err != nil {
					o.lost = append(o.lost, err)
				}
				mu.Unlock()
			}
		})
	}
	awaitLoad := func(r *replica) {
		before := r.served.Load() // so the clients have seen the last replica go
		lab.Await(t, "the replica has the load", func() bool { return r.served.Load() >= before+clients })
	}
	awaitLoad(old)
	fresh, _ := w.start(t, drained)
	s.set(old, fresh)
	propagated := make(chan struct{})
	time.AfterFunc(propagation, func() { s.set(fresh); close(propagated) })
	old.stop(t)
	exit()
	<-propagated
	awaitLoad(fresh)
	endLoad()
	wg.Wait()
	for name := range old.uploads.Range {
		if os.Remove(name.(string)) == nil {
			o.files++
		}
	}
	o.log = old.log.String()
	return o
}

func TestARollingRestartLosesNothing(t *testing.T) {
	lab.Slow(t)
	// The subtests mostly wait, so several run at once, however few the cores.
	var wg sync.WaitGroup
	defer wg.Wait()
	places := make(chan struct{}, 7)
	for _, tc := range []struct {
		name string
		way
		stays      bool // the client never leaves by itself
		plainLoses bool // which shows that the load can tell a loss
	}{
		{"HTTP2Slow", way{serveHTTP(slow), postHTTP2}, true, false},
		{"HTTP2", way{serveHTTP(0), postHTTP2}, true, false},
		{"HTTP1Slow", way{serveHTTP(slow), postDirectly}, false, false},
		{"HTTP1", way{serveHTTP(0), postDirectly}, false, true},
		{"HTTP1Uploads", way{serveUploads, upload(false)}, false, true},
		{"HTTP2Uploads", way{serveUploads, upload(true)}, true, false},
		{"HTTP2ThroughAProxy", way{serveHTTP(0), postThroughProxy}, false, true},
		{"WebSocket", way{serveWebSocket, talkWebSocket}, false, true},
		{"GRPC", way{serveGRPC, callGRPC(oneAddress, "")}, false, false},
		{"GRPCWatchingHealth", way{serveGRPC, callGRPC(oneAddress, watching)}, false, false},
		{"GRPCManyAddresses", way{serveGRPC, callGRPC(manyAddresses, "")}, false, false},
		{"GRPCManyAddressesWatchingHealth", way{serveGRPC, callGRPC(manyAddresses, watching)}, false, false},
		{"GRPCStream", way{serveGRPC, streamGRPC}, false, false},
		{"GRPCStreamUntilTold", way{serveGRPC, followGRPC}, false, false},
		{"GRPCThroughHTTP", way{serveGRPCThroughHTTP, callGRPC(oneAddress, "")}, false, false},
		{"GRPCThroughHTTPWatchingHealth", way{serveGRPCThroughHTTP, callGRPC(oneAddress, watching)}, false, false},
		{"GRPCStreamThroughHTTP", way{serveGRPCThroughHTTP, streamGRPC}, false, false},
		{"GRPCBehindCmux", way{serveBehindCmux, streamGRPC}, false, false},
		{"HTTP1BehindCmux", way{serveBehindCmux, postDirectly}, false, true},
	} {
		places <- struct{}{}
		wg.Go(func() {
			defer func() { <-places }()
			t.Run(tc.name, func(t *testing.T) {
				plain, drained := tc.restart(t, false), tc.restart(t, true)
				for try := 0; tc.plainLoses && len(plain.lost) == 0 && try < 5; try++ { // its loss is a race, which a busy machine may not run
					plain = tc.restart(t, false)
				}
				t.Logf("lost with a drain: %d of %d; with the plain stop: %d of %d", len(drained.lost), drained.sent, len(plain.lost), plain.sent)
				assert.Empty(t, drained.lost)
				assert.Zero(t, drained.files)
				if tc.plainLoses {
					assert.NotEmpty(t, plain.lost)
				}
				if !tc.stays {
					assert.Contains(t, drained.log, "requests have stopped", "steady clients do not cost the whole timeout")
				}
			})
		})
	}
}
