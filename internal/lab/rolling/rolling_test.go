// Package rolling restarts every replica of a service under load, once for each
// way of talking, and counts what is lost.
package rolling

import (
	"context"
	"log/slog"
	"net"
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
)

type replica struct {
	addr    string
	drainer *drain.Drainer
	server  drain.Server
	served  atomic.Int64
	log     lab.Output
}

// A way is one way of talking.
type way struct {
	// serve starts a replica's server.
	serve func(r *replica, l net.Listener) drain.Server

	// connect returns one exchange with the service, which all clients repeat.
	connect func(t *testing.T, s *service) func() error
}

// A service is what Kubernetes makes of the replicas.
type service struct {
	mu        sync.Mutex
	endpoints []*replica
	turn      int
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
	s.endpoints = slices.Clone(endpoints)
}

// exitListener ends its connections as the exit of a process does.
type exitListener struct {
	net.Listener
	exited context.Context
}

func (l exitListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		context.AfterFunc(l.exited, func() { _ = conn.Close() })
	}
	return conn, err
}

func (w way) start(t *testing.T) (_ *replica, exit func()) {
	l, err := lab.Listen()
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	r := &replica{addr: l.Addr().String()}
	reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	r.drainer, err = drain.New(reg, drain.Config{Delay: time.Second, Quiet: 500 * time.Millisecond, Timeout: lab.Patience})
	require.NoError(t, err)
	exited, exit := context.WithCancel(context.Background())
	t.Cleanup(exit)
	r.server = w.serve(r, exitListener{l, exited})
	return r, exit
}

// restart replaces the one replica that has all the load, twice, and returns how
// many exchanges were tried and the errors of those that were lost.
func (w way) restart(t *testing.T, stop func(*replica)) (sent int64, lost []error) {
	s := new(service)
	old, exit := w.start(t)
	s.set(old)
	exchange := w.connect(t, s)

	var mu sync.Mutex
	var wg sync.WaitGroup
	load, endLoad := context.WithCancel(t.Context())
	defer wg.Wait()
	defer endLoad()
	for range clients {
		wg.Go(func() {
			for tick := time.Tick(10 * time.Millisecond); load.Err() == nil; <-tick {
				err := exchange()
				mu.Lock()
				if sent++; err != nil {
					lost = append(lost, err)
				}
				mu.Unlock()
			}
		})
	}
	awaitLoad := func(r *replica) {
		before := r.served.Load() // so the clients have seen the last replica go
		lab.Await(t, "the replica has the load", func() bool { return r.served.Load() > before+5*clients })
	}
	for range 2 {
		awaitLoad(old)
		fresh, exitFresh := w.start(t)
		s.set(old, fresh)
		propagated := make(chan struct{})
		time.AfterFunc(propagation, func() { s.set(fresh); close(propagated) })
		stop(old)
		exit()
		<-propagated
		old, exit = fresh, exitFresh
	}
	awaitLoad(old)
	endLoad()
	wg.Wait()
	return sent, lost
}

func TestARollingRestartLosesNothing(t *testing.T) {
	// The subtests mostly wait, so they all run at once, however few the cores.
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, w := range map[string]way{
		"HTTP1":               {serveHTTP, postDirectly},
		"HTTP2ThroughAProxy":  {serveHTTP, postThroughProxy},
		"WebSocket":           {serveWebSocket, talkWebSocket},
		"GRPCUnary":           {serveGRPC, callGRPC},
		"GRPCStream":          {serveGRPC, streamGRPC},
		"GRPCStreamUntilTold": {serveGRPC, followGRPC},
	} {
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				sent, lost := w.restart(t, func(r *replica) {
					assert.NoError(t, r.drainer.Shutdown(r.server))
					assert.Contains(t, r.log.String(), "requests have stopped", "steady clients do not cost the whole timeout")
				})
				t.Logf("drain: %d of %d lost", len(lost), sent)
				assert.Empty(t, lost)

				sent, lost = w.restart(t, func(r *replica) {
					ctx, cancel := context.WithTimeout(t.Context(), propagation/2)
					defer cancel()
					_ = r.server.Shutdown(ctx) // an endless stream makes it time out
				})
				t.Logf("plain Shutdown: %d of %d lost", len(lost), sent)
				assert.NotEmpty(t, lost, "the load can tell a loss")
			})
		})
	}
}
