package health_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

// A sink is a ResponseWriter that allocates nothing of its own.
type sink struct{ header http.Header }

func (s sink) Header() http.Header       { return s.header }
func (sink) WriteHeader(int)             {}
func (sink) Write(p []byte) (int, error) { return len(p), nil }

func allocsPerProbe(h http.Handler, target, accept string) float64 {
	req, w := httptest.NewRequest(http.MethodGet, target, nil), sink{http.Header{}}
	req.Header.Set("Accept", accept)
	return testing.AllocsPerRun(100, func() {
		clear(w.header)
		h.ServeHTTP(w, req)
	})
}

func withGates(t *testing.T, n int, gate *health.Gate) *health.Registry {
	reg := health.New(health.Config{Env: vars{}, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(reg.Close)
	for i := range n {
		require.NoError(t, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: gate, Interval: time.Hour, RetryInterval: time.Hour}))
	}
	reg.Start()
	return reg
}

func TestAPassingProbeAllocatesNothing(t *testing.T) {
	for _, n := range []int{1, 1000} {
		var gate health.Gate
		gate.Open()
		reg := withGates(t, n, &gate)
		for _, h := range []http.Handler{reg.ReadyHandler(), reg.LiveHandler(), reg.StartupHandler()} {
			assert.Zero(t, allocsPerProbe(h, "/", "*/*"))
			assert.Zero(t, allocsPerProbe(h, "/?t=123", "text/html, text/plain;q=0.9"))
		}
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = reg.IsReady(), reg.Err(health.Readiness) }))
	}
}

func TestAFailingProbeDoesNotAllocateForEachCheck(t *testing.T) {
	reg := withGates(t, 1000, new(health.Gate))
	for _, target := range []string{"/", "/?format=json"} {
		// Usually none; but a pool may drop its buffers, and under -race it does.
		assert.Less(t, allocsPerProbe(reg.ReadyHandler(), target, "*/*"), 30.0, target)
	}
}

func TestSharedHeadersSurviveMiddleware(t *testing.T) {
	r := newRig(t, health.Config{})
	r.do("GET", "/livez").Header().Add("Cache-Control", "private")
	assert.Equal(t, []string{"no-store"}, r.do("GET", "/livez").Header()["Cache-Control"])
}
