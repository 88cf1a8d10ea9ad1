package drain_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/inference"
	"github.com/health/health/witness"
)

func get(h http.Handler, path string) {
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
}

// waitUnder returns how long the drainer waits while a request arrives every
// 300ms, from 100ms on, for 10s.
func waitUnder(t *testing.T, d *drain.Drainer, h http.Handler, path string) time.Duration {
	start, waited := time.Now(), make(chan time.Duration, 1)
	go func() { assert.NoError(t, d.Shutdown()) }()
	go func() { <-d.Stopping(); waited <- time.Since(start) }()
	for time.Sleep(100 * time.Millisecond); time.Since(start) <= 10*time.Second; time.Sleep(300 * time.Millisecond) {
		go get(d.Wrap(h), path)
	}
	time.Sleep(time.Minute)
	return <-waited
}

func TestOurHandlersAreProbesOnAnyPath(t *testing.T) {
	for _, path := range []string{
		"/ops/ready", "/ops/live", "/ops/started", "/ops/group", "/ops/peers", "/ops/readyz/db", "/ops/v2/health/live", "/ops/v2/models/iris/ready",
	} {
		synctest.Test(t, func(t *testing.T) {
			d, reg := newDrainer(t, drain.Config{})
			db := health.CheckerFunc(func(context.Context) error { return nil })
			require.NoError(t, reg.Register(health.Check{Name: "db", Checker: db}))
			group, err := reg.Group("reads", "db")
			require.NoError(t, err)
			models, err := inference.New(reg, inference.Config{})
			require.NoError(t, err)
			mux := http.NewServeMux()
			reg.Mount(mux)
			mux.Handle("/ready", reg.ReadyHandler())
			mux.Handle("/live", reg.LiveHandler())
			mux.Handle("/started", reg.StartupHandler())
			mux.Handle("/group", group)
			fleet, err := witness.NewFleet(reg, witness.Config{Peers: witness.Static("http://127.0.0.1:1")})
			require.NoError(t, err)
			mux.Handle("/peers", fleet)
			mux.Handle("/v2/", models.Guard(http.NotFoundHandler()))

			// TimeoutHandler replaces the writer, the context and the goroutine.
			h := http.TimeoutHandler(http.StripPrefix("/ops", mux), time.Minute, "")
			assert.Equal(t, 7*time.Second, waitUnder(t, d, h, path), path)
		})
	}
}

func TestProbesBehindSlowMiddlewareDoNotHoldTheDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, reg := newDrainer(t, drain.Config{})
		slow := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(time.Second)
			reg.ReadyHandler().ServeHTTP(w, req)
		})
		assert.LessOrEqual(t, waitUnder(t, d, slow, "/ready"), 8*time.Second)
	})
}

func TestARequestCountsFromItsArrivalHoweverLongItRuns(t *testing.T) {
	for _, runs := range []time.Duration{0, time.Second, 9 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{})
			h := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(runs) })
			assert.Equal(t, 12*time.Second, waitUnder(t, d, h, "/"), runs)
		})
	}
}

func TestShutdownWaitsForEveryHandler(t *testing.T) {
	for want, session := range map[time.Duration]func(*drain.Drainer){
		7 * time.Second:         func(d *drain.Drainer) { <-d.Stopping() },
		8500 * time.Millisecond: func(*drain.Drainer) { time.Sleep(8500 * time.Millisecond) },
		9 * time.Second:         func(*drain.Drainer) { time.Sleep(9 * time.Second); panic(http.ErrAbortHandler) },
		25 * time.Second:        func(*drain.Drainer) { time.Sleep(time.Minute) },
	} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{})
			go func() {
				defer func() { _ = recover() }()
				get(d.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { session(d) })), "/")
			}()
			synctest.Wait()
			start := time.Now()
			if err := d.Shutdown(attached(d)); want < 25*time.Second {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "handlers still running after 25s: 1")
			}
			assert.Equal(t, want, time.Since(start))
			time.Sleep(time.Minute)
		})
	}
}

func TestHTTP2ClientsAreSentAwayOnlyWhenThatCostsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newDrainer(t, drain.Config{})
		sentAway := func(body io.Reader) bool {
			req, w := httptest.NewRequest(http.MethodPost, "/", body), httptest.NewRecorder()
			req.ProtoMajor = 2
			d.Wrap(http.NotFoundHandler()).ServeHTTP(w, req)
			return w.Header().Get("Connection") == "close"
		}
		go func() { assert.NoError(t, d.Shutdown()) }()
		time.Sleep(4 * time.Second)
		assert.False(t, sentAway(nil), "it would only come back")
		time.Sleep(2 * time.Second)
		assert.True(t, sentAway(nil))
		assert.False(t, sentAway(strings.NewReader("order")))
		assert.False(t, sentAway(nil), "it may share its connection with a body")
		time.Sleep(time.Minute)
	})
}

// A fullPipe is a log that blocks until it is closed.
type fullPipe struct {
	slog.Handler
	closed chan struct{}
}

func (p fullPipe) Handle(context.Context, slog.Record) error { <-p.closed; return nil }

func TestLogsThatBlockHoldNothingUp(t *testing.T) {
	for _, timeout := range []time.Duration{100 * time.Millisecond, 25 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			pipe := fullPipe{slog.Default().Handler(), make(chan struct{})}
			defer close(pipe.closed)
			reg := health.New(health.Config{Logger: slog.New(pipe)})
			reg.Start()
			d, err := drain.New(reg, drain.Config{Delay: timeout * 3 / 5, Quiet: timeout / 5, Timeout: timeout})
			require.NoError(t, err)
			start := time.Now()
			assert.NoError(t, d.Shutdown())
			assert.True(t, reg.IsClosed())
			assert.LessOrEqual(t, time.Since(start), timeout*17/20)
		})
	}
}

func TestAForgottenUnitIsRefused(t *testing.T) {
	_, err := drain.New(healthtest.New(t), drain.Config{Delay: 5, Quiet: 2, Timeout: 25})
	for _, want := range []string{"Delay is 5ns", "Quiet is 2ns", "Timeout is 25ns", "write 25 * time.Second"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestTheWaitForQuietLeavesRequestsTheirTime(t *testing.T) {
	for _, tc := range []struct{ before, runs time.Duration }{{0, 8 * time.Second}, {0, 13 * time.Second}, {time.Minute, 19 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{})
			h := d.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(tc.runs) }))
			go func() {
				for tick := time.Tick(500 * time.Millisecond); ; {
					select {
					case <-tick:
						go get(h, "/")
					case <-d.Stopping():
						return
					}
				}
			}()
			time.Sleep(tc.before)
			assert.NoError(t, d.Shutdown(), tc)
			time.Sleep(time.Minute)
		})
	}
}

func TestWhatLooksLikeAProbe(t *testing.T) {
	d, _ := newDrainer(t, drain.Config{})
	for line, want := range map[string]bool{
		"GET /readyz/db": true, "OPTIONS /healthz": true, "GET /metrics": true, "HEAD /witness": true, "GET /v2/health/live": true,
		"POST /AWS.ALB/healthcheck": true, "POST /inference.GRPCInferenceService/ServerReady": true, "POST /grpc.health.v1.Health/Check": true,
		"POST /metrics/job/batch": false, "POST /metrics": false, "GET /metrics/daily": false, "GET /witness/7": false, "DELETE /healthz": false,
		"POST /inference.GRPCInferenceService/ModelInfer": false, "POST /v2/models/ready/infer": false, "GET /": false,
	} {
		method, path, _ := strings.Cut(line, " ")
		assert.Equal(t, want, d.IsProbe(httptest.NewRequest(method, path, nil)), line)
	}
}
