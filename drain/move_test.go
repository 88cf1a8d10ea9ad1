package drain_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
)

// A pipeListener is a port in memory.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
func (l *pipeListener) Close() error   { l.close(); return nil }
func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// A movingReplica is a real HTTP server whose readiness and advice the test sets.
type movingReplica struct {
	t        *testing.T
	reg      *health.Registry
	drainer  *drain.Drainer
	server   *http.Server
	listener *pipeListener
	gate     health.Gate
	advice   atomic.Pointer[health.Advice]
	hangs    atomic.Bool
}

func (r *movingReplica) Advise(context.Context) health.Advice { return *r.advice.Load() }

func newMovingReplica(t *testing.T, advice health.Advice, attach bool) *movingReplica {
	r := &movingReplica{t: t, listener: &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}}
	r.listener.close = sync.OnceFunc(func() { close(r.listener.closed) })
	r.drainer, r.reg = newDrainer(t, drain.Config{})
	r.gate.Open()
	require.NoError(t, r.reg.Register(health.Check{Name: "gate", Checker: &r.gate}))
	r.advice.Store(&advice)
	r.reg.SetPeers(r)

	r.server = &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if r.hangs.Load() {
			<-req.Context().Done()
		}
	})}
	r.server.Protocols.SetHTTP1(true)
	r.server.Protocols.SetUnencryptedHTTP2(true)
	if attach {
		r.drainer.Attach(r.server)
	} else {
		r.server.Handler, r.server.ConnState = r.drainer.Wrap(r.server.Handler), r.drainer.ConnState
	}
	go func() { _ = r.server.Serve(r.listener) }()
	t.Cleanup(func() { _ = r.server.Close() })
	return r
}

// A keptClient keeps its connection, and counts how often it has had to make one.
type keptClient struct {
	http.Client
	body        string
	dials, lost atomic.Int32
}

func (r *movingReplica) connect(major int, body string) *keptClient {
	c := &keptClient{body: body}
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) {
		c.dials.Add(1)
		client, server := net.Pipe()
		r.listener.conns <- server
		return client, nil
	}}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	c.Transport, c.Timeout = transport, 700*time.Millisecond
	r.t.Cleanup(transport.CloseIdleConnections)
	c.sendFor(time.Second)
	time.Sleep(100 * time.Millisecond) // No request then meets a connection at the instant that it is closed by force.
	return c
}

// sendFor makes one request a second.
func (c *keptClient) sendFor(d time.Duration) {
	for range d / time.Second {
		next := time.After(time.Second)
		resp, err := c.Post("http://replica", "", strings.NewReader(c.body))
		if err == nil {
			_ = resp.Body.Close()
		}
		if err != nil || resp.StatusCode != http.StatusOK {
			c.lost.Add(1)
		}
		<-next
	}
}

func (r *movingReplica) enterMaintenance() {
	require.NoError(r.t, r.reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
}

func TestWhenAClientIsSentAway(t *testing.T) {
	elsewhere, failing := health.Advice{Elsewhere: true}, health.Advice{Elsewhere: true, Failing: true}
	for name, tc := range map[string]struct {
		advice      health.Advice
		maintenance bool
		major       int
		body        string
		moves       bool
	}{
		"HTTP/1.1":                           {elsewhere, false, 1, "order", true},
		"HTTP/2":                             {elsewhere, false, 2, "", true},
		"HTTP/2 with bodies":                 {elsewhere, false, 2, "order", false},
		"HTTP/2 with bodies, which fail":     {failing, false, 2, "order", true},
		"nobody else is ready":               {health.Advice{Failing: true}, false, 1, "", false},
		"maintenance, without peers":         {health.Advice{}, true, 1, "order", true},
		"maintenance, and HTTP/2 has a body": {failing, true, 2, "order", false},
	} {
		for _, attach := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				r := newMovingReplica(t, tc.advice, attach)
				c := r.connect(tc.major, tc.body)
				if tc.maintenance {
					r.enterMaintenance()
				} else {
					r.gate.Shut(nil)
				}
				c.sendFor(4 * time.Second)
				assert.EqualValues(t, 1, c.dials.Load(), "%s: the balancers have not noticed yet", name)
				c.sendFor(4 * time.Second)
				assert.Equal(t, tc.moves, c.dials.Load() == 2, name)
				c.sendFor(5 * time.Minute)
				assert.LessOrEqual(t, c.dials.Load(), int32(2), "%s: it has asked for this very replica", name)
				assert.Zero(t, c.lost.Load(), name)
			})
		}
	}
}

func TestClientsLeaveOnceAPeerIsReadyAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMovingReplica(t, health.Advice{}, true)
		r.gate.Shut(nil)
		neverSawItReady := r.connect(1, "")
		neverSawItReady.sendFor(time.Minute)
		r.gate.Open()
		time.Sleep(time.Second)
		r.gate.Shut(nil)
		neverSawItReady.sendFor(time.Minute)
		assert.EqualValues(t, 1, neverSawItReady.dials.Load())

		r.advice.Store(&health.Advice{Elsewhere: true})
		neverSawItReady.sendFor(3 * time.Second)
		assert.EqualValues(t, 2, neverSawItReady.dials.Load())
	})
}

func TestAnHTTP2ClientIsSentAwayThoughEveryHandlerHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMovingReplica(t, health.Advice{Elsewhere: true, Failing: true}, true)
		c := r.connect(2, "")
		r.hangs.Store(true)
		r.gate.Shut(nil)
		go func() { // This request keeps the connection from ever being idle.
			resp, err := (&http.Client{Transport: c.Transport, Timeout: time.Minute}).Get("http://replica")
			if err == nil {
				_ = resp.Body.Close()
			}
		}()
		c.sendFor(11 * time.Second)
		assert.EqualValues(t, 2, c.dials.Load())
		time.Sleep(time.Minute)
	})
}

func TestAnIdleConnectionToAFailingReplicaIsClosed(t *testing.T) {
	for failing, dials := range map[bool]int32{false: 1, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			r := newMovingReplica(t, health.Advice{Elsewhere: true, Failing: failing}, true)
			c := r.connect(1, "order")
			r.gate.Shut(nil)
			time.Sleep(10 * time.Second)
			c.sendFor(time.Second)
			assert.Equal(t, dials, c.dials.Load())
			assert.Zero(t, c.lost.Load())
		})
	}
}

func TestClientsAreSentAwayAgainWhenASlowKubeletHasNoticed(t *testing.T) {
	for period, dials := range map[time.Duration]int32{2 * time.Second: 2, 10 * time.Second: 3} {
		synctest.Test(t, func(t *testing.T) {
			r := newMovingReplica(t, health.Advice{}, true)
			c := r.connect(1, "")
			r.enterMaintenance()
			for range time.Minute / period {
				c.sendFor(period)
				probe := httptest.NewRequest(http.MethodGet, "/readyz", nil)
				probe.Header.Set("User-Agent", "kube-probe/1.34")
				r.server.Handler.ServeHTTP(httptest.NewRecorder(), probe)
			}
			assert.Equal(t, dials, c.dials.Load(), period)
		})
	}
}

func TestEachClientReconnectsOnceForAReplicaThatHasArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMovingReplica(t, health.Advice{}, true)
		var gently, byForce atomic.Int32
		for range 100 {
			r.drainer.Track(func(failing bool) { map[bool]*atomic.Int32{false: &gently, true: &byForce}[failing].Add(1) })
		}
		r.drainer.Track(func(bool) { t.Error("this client has gone") }).Gone()
		time.Sleep(time.Second)
		r.advice.Store(&health.Advice{Arrival: time.Now(), Within: time.Minute})
		r.drainer.Track(func(bool) { t.Error("this client has come after the replica") })

		time.Sleep(35 * time.Second)
		assert.InDelta(t, 50, gently.Load(), 30, "they are spread over the minute")
		time.Sleep(time.Hour)
		assert.EqualValues(t, 100, gently.Load())
		assert.Zero(t, byForce.Load())
	})
}
