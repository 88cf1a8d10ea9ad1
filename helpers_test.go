package health_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

var errDown = errors.New("down")

// A rig is a registry with a recorded log and its routes.
type rig struct {
	*health.Registry
	t   testing.TB
	log *logSpy
	mux *http.ServeMux
}

func newRig(t testing.TB, cfg health.Config, checks ...health.Check) *rig {
	t.Helper()
	r := &rig{t: t, log: new(logSpy), mux: http.NewServeMux()}
	cfg.Logger = slog.New(r.log)
	if cfg.Env == nil {
		cfg.Env = map[string]string{}
	}
	r.Registry = health.New(cfg)
	r.Mount(r.mux)
	t.Cleanup(r.Close)
	require.NoError(t, r.Register(checks...))
	return r
}

// started returns a rig whose first attempts have got as far as they can.
func started(t *testing.T, checks ...health.Check) *rig {
	t.Helper()
	return newRig(t, health.Config{}, checks...).start()
}

func (r *rig) start() *rig {
	r.Start()
	synctest.Wait()
	return r
}

func (r *rig) refresh() {
	r.t.Helper()
	require.NoError(r.t, r.Refresh(r.t.Context()))
}

func (r *rig) result(name string) health.Result {
	r.t.Helper()
	res, ok := r.Result(name)
	require.True(r.t, ok, "no check %q", name)
	return res
}

func (r *rig) status(name string) health.Status { return r.result(name).Status }

// do sends a request; header holds pairs of name and value.
func (r *rig) do(method, target string, header ...string) *httptest.ResponseRecorder {
	req, err := http.NewRequest(method, target, nil)
	require.NoError(r.t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	rec := httptest.NewRecorder()
	r.mux.ServeHTTP(rec, req)
	return rec
}

func (r *rig) code(target string) int    { return r.do("GET", target).Code }
func (r *rig) body(target string) string { return r.do("GET", target).Body.String() }

// elapse lets fake time pass, and everything that falls due happen.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func failing(err error) *healthtest.Fake {
	f := new(healthtest.Fake)
	f.Fail(err)
	return f
}

func hanging() *healthtest.Fake {
	f := new(healthtest.Fake)
	f.Hang()
	return f
}

func passing() *healthtest.Fake { return new(healthtest.Fake) }

// takes returns a checker that passes after d, unless its context ends.
func takes(d time.Duration) health.Checker {
	return health.CheckerFunc(func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
}

// deaf makes a checker ignore its context. It is released when the test ends.
func deaf(t *testing.T, c health.Checker) health.Checker {
	return health.CheckerFunc(func(context.Context) error { return c.Check(t.Context()) })
}

// goroutines counts those in synctest bubbles, so that no others disturb it.
func goroutines() int {
	synctest.Wait()
	buf := make([]byte, 4<<20)
	return strings.Count(string(buf[:runtime.Stack(buf, true)]), "synctest bubble")
}

// A logSpy keeps each record as "LEVEL message key=value ...".
type logSpy struct {
	hook func() // runs before each record is kept; set it before Start

	mu    sync.Mutex
	lines []string
}

func (*logSpy) Enabled(context.Context, slog.Level) bool { return true }
func (s *logSpy) WithAttrs([]slog.Attr) slog.Handler     { return s }
func (s *logSpy) WithGroup(string) slog.Handler          { return s }

func (s *logSpy) Handle(_ context.Context, r slog.Record) error {
	if s.hook != nil {
		s.hook()
	}
	line := r.Level.String() + " " + r.Message
	r.Attrs(func(a slog.Attr) bool { line += " " + a.String(); return true })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, line)
	return nil
}

// with returns the lines that contain text, once the log has caught up.
func (s *logSpy) with(text string) []string {
	synctest.Wait()
	return s.now(text)
}

func (s *logSpy) now(text string) (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range s.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func names(results []health.Result) (names []string) {
	for _, res := range results {
		names = append(names, res.Name)
	}
	return names
}
