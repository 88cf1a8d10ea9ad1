package drain_test

// The rolling restarts under real load are in the module internal/lab.

import (
	"context"
	"errors"
	"fmt"
	"log"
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
)

func Example() {
	reg := health.New(health.Config{})
	reg.Start()
	drainer, err := drain.New(reg, drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	server := httptest.NewUnstartedServer(reg.ReadyHandler())
	drainer.Attach(server.Config)
	server.Start()
	defer server.Close()

	// On SIGTERM:
	fmt.Println(drainer.Shutdown(server.Config), reg.IsReady())
	// Output: <nil> false
}

func newDrainer(t *testing.T, cfg drain.Config) (*drain.Drainer, *health.Registry) {
	reg := healthtest.New(t)
	d, err := drain.New(reg, cfg)
	require.NoError(t, err)
	return d, reg
}

func TestRequestsRestartTheQuietPeriodAndProbesDoNot(t *testing.T) {
	mine := drain.Config{IsProbe: func(req *http.Request) bool { return req.URL.Path == "/ping" }}
	for _, tc := range []struct {
		cfg         drain.Config
		path, agent string
		seconds     int // for which a request arrives each second, from 0.5s on
		want        time.Duration
	}{
		{drain.Config{}, "/", "", 0, 7 * time.Second},
		{drain.Config{}, "/", "", 4, 7 * time.Second},
		{drain.Config{}, "/readyzone", "", 10, 11500 * time.Millisecond},
		{drain.Config{}, "/", "", 60, 20 * time.Second},
		{drain.Config{}, "/readyz/db", "", 60, 7 * time.Second},
		{drain.Config{}, "/", "kube-probe/1.37", 60, 7 * time.Second},
		{drain.Config{}, "/v2/models/iris/ready", "", 60, 7 * time.Second},
		{mine, "/ping", "", 60, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var logged strings.Builder
			reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
			d, err := drain.New(reg, tc.cfg)
			require.NoError(t, err)
			request := func() string {
				req, w := httptest.NewRequest(http.MethodGet, tc.path, nil), httptest.NewRecorder()
				req.Header.Set("User-Agent", tc.agent)
				d.Wrap(http.NotFoundHandler()).ServeHTTP(w, req)
				assert.Equal(t, 404, w.Code, "it is served")
				return w.Header().Get("Connection")
			}
			assert.Empty(t, request())

			start, stopped := time.Now(), make(chan time.Duration, 1)
			go func() {
				assert.NoError(t, d.Shutdown(drain.ServerFunc(func(context.Context) error {
					stopped <- time.Since(start)
					return nil
				})))
			}()
			synctest.Wait()
			assert.False(t, reg.IsReady())
			time.Sleep(500 * time.Millisecond)
			for range tc.seconds {
				assert.Equal(t, "close", request())
				time.Sleep(time.Second)
			}
			assert.Equal(t, tc.want, <-stopped, tc)
			synctest.Wait()
			assert.True(t, reg.IsClosed())
			assert.Equal(t, tc.want == 20*time.Second, strings.Contains(logged.String(), "level=WARN"), tc)
		})
	}
}

// A stuckServer ignores its context until it is closed.
type stuckServer chan struct{}

func (s stuckServer) Shutdown(context.Context) error { <-s; return nil }
func (s stuckServer) Close() error                   { close(s); return nil }

func TestTheDeadlineHoldsAndEveryFailureIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newDrainer(t, drain.Config{})
		start := time.Now()
		err := d.Shutdown(make(stuckServer), drain.ServerFunc(func(context.Context) error { return errors.New("broken") }), attached(d))
		assert.EqualError(t, err, "drain: server 1: still busy after 25s: context deadline exceeded\ndrain: server 2: broken")
		assert.Equal(t, 25*time.Second, time.Since(start))
		assert.ErrorContains(t, d.Shutdown(), "already been called")
	})
}

func TestMistakesChangeNothing(t *testing.T) {
	_, err := drain.New(nil, drain.Config{Timeout: 8 * time.Second})
	assert.ErrorContains(t, err, "registry is nil")
	assert.ErrorContains(t, err, "Delay 5s and Quiet 2s do not fit in four fifths of Timeout 8s")
	_, err = drain.New(nil, drain.Config{Quiet: -1})
	assert.ErrorContains(t, err, "Quiet is negative")

	d, reg := newDrainer(t, drain.Config{})
	assert.ErrorContains(t, d.Shutdown((*http.Server)(nil)), "a server is nil")
	assert.True(t, reg.IsReady())
}

func attached(d *drain.Drainer) *http.Server {
	server := new(http.Server)
	d.Attach(server)
	return server
}

func TestAServerThatIsNotAttachedIsNamedAndStopped(t *testing.T) {
	for name, wire := range map[string]func(*drain.Drainer, *http.Server){
		"nothing":        func(*drain.Drainer, *http.Server) {},
		"only Wrap":      func(d *drain.Drainer, s *http.Server) { s.Handler = d.Wrap(http.NotFoundHandler()) },
		"only ConnState": func(d *drain.Drainer, s *http.Server) { s.ConnState = d.ConnState },
	} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{})
			server := new(http.Server)
			wire(d, server)
			assert.EqualError(t, d.Shutdown(server), "drain: server 1 is not attached, so it may lose requests: call Drainer.Attach before it serves", name)
			assert.ErrorIs(t, server.ListenAndServe(), http.ErrServerClosed)
		})
	}
}

func TestAServerThatPanicsIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newDrainer(t, drain.Config{})
		assert.ErrorContains(t, d.Shutdown(drain.ServerFunc(func(context.Context) error { panic("broken") })), "broken")
	})
}
