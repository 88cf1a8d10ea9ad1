package health_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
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

func withGates(t testing.TB, n int, gate *health.Gate) *health.Registry {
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
		group, err := reg.Group("g", "c0")
		require.NoError(t, err)
		for _, h := range []http.Handler{group, reg.ReadyHandler(), reg.LiveHandler(), reg.StartupHandler()} {
			assert.Zero(t, allocsPerProbe(h, "/", "*/*"))
		}
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = reg.IsReady(), reg.Err(health.Readiness) }))
	}
}

func TestAFailingProbeDoesNotAllocateForEachCheck(t *testing.T) {
	reg := withGates(t, 1000, new(health.Gate))
	reg.Close() // so that the log's work is not counted
	// Usually none; but a pool may drop its buffers, and under -race it does.
	assert.Less(t, allocsPerProbe(reg.ReadyHandler(), "/", "*/*"), 30.0)
}

func TestSharedHeadersSurviveMiddleware(t *testing.T) {
	r := newRig(t, health.Config{})
	r.do("GET", "/livez").Header().Add("Cache-Control", "private")
	assert.Equal(t, []string{"no-store"}, r.do("GET", "/livez").Header()["Cache-Control"])
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestAnIdleWatcherHoldsNothingForEachCheck(t *testing.T) {
	const watchers = 200
	var gate health.Gate
	reg := withGates(t, 1000, &gate)
	before := liveHeap()
	var streams []<-chan health.Event
	for range watchers {
		streams = append(streams, reg.Watch(t.Context()))
	}
	gate.Open() // merged into the first event
	for _, events := range streams {
		require.Len(t, (<-events).Changed, 1000)
	}
	assert.Less(t, (liveHeap()-before)/watchers, int64(4<<10))
}

func TestAPassingCheckTakesLittleMemory(t *testing.T) {
	const n = 10_000
	quick := health.CheckerFunc(func(context.Context) error { return nil })
	reg := withGates(t, 0, nil)
	before := liveHeap()
	for i := range n {
		require.NoError(t, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: quick, Interval: time.Hour}))
	}
	require.NoError(t, reg.WaitReady(t.Context()))
	reg.Close() // This writes the log, whose backlog is not counted.
	assert.Eventually(t, func() bool { return (liveHeap()-before)/n < 720 }, 10*time.Second, 10*time.Millisecond)
}

func TestAHeartbeatKeepsNoClosedRegistry(t *testing.T) {
	loop := health.NewHeartbeat(time.Hour)
	before := liveHeap()
	for range 2000 {
		reg := healthtest.NewWith(untidy{t}, health.Config{Logger: slog.New(slog.DiscardHandler)},
			health.Check{Name: "direct", Checker: loop, Probes: health.Liveness}, health.Check{Name: "wrapped", Checker: health.CheckerFunc(loop.Check)})
		reg.Close()
	}
	// A timer that has been stopped may linger in the runtime for a while.
	assert.Eventually(t, func() bool { return liveHeap()-before < 200<<10 }, time.Minute, 10*time.Millisecond)
	runtime.KeepAlive(loop)
}

// untidy forgets the cleanups, which would keep what they close.
type untidy struct{ testing.TB }

func (untidy) Cleanup(func()) {}

func TestHugeErrorsAndAnswersAreNotKept(t *testing.T) {
	var gate health.Gate
	reg := withGates(t, 1, &gate)
	before := liveHeap()
	for range 16 {
		gate.Shut(health.Excused(health.WithReason(errors.New(strings.Repeat("x", 1<<20)), "huge")))
		gate.Open()
	}
	assert.Eventually(t, func() bool { return liveHeap()-before < 512<<10 }, time.Minute, 10*time.Millisecond)
	past := reg.History("c0")[14]
	assert.True(t, health.IsExcused(past.Err) && past.Reason == "huge" && strings.HasSuffix(past.Err.Error(), "xxx..."))

	reg = withGates(t, 10_000, new(health.Gate))
	req, w := httptest.NewRequest(http.MethodGet, "/", nil), sink{http.Header{}}
	reg.Close() // so that the log is written
	reg.Report(0)
	before = liveHeap()
	reg.ReadyHandler().ServeHTTP(w, req)
	runtime.GC() // once, which leaves a pool its contents
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	assert.Less(t, int64(m.HeapAlloc)-before, int64(256<<10))
}

// tenfold runs a benchmark at two sizes.
func tenfold(b *testing.B, n int, run func(b *testing.B, n int)) {
	for _, n := range []int{n, 10 * n} {
		b.Run(fmt.Sprint(n), func(b *testing.B) { run(b, n) })
	}
}

func BenchmarkFlaggedChecksAfterStart(b *testing.B) {
	tenfold(b, 500, func(b *testing.B, n int) {
		env := vars{}
		for i := range n {
			env[fmt.Sprint("SHARD_", i, "_ADDRESS")] = "a"
		}
		for b.Loop() {
			reg := health.New(health.Config{Env: env, Logger: slog.New(slog.DiscardHandler)})
			reg.Start()
			for i := range n {
				require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Mode: health.Off, Flag: fmt.Sprint("SHARD_", i, "_ENFORCE")}))
			}
		}
	})
}

func BenchmarkLongStrayVariables(b *testing.B) {
	tenfold(b, 200, func(b *testing.B, n int) {
		reg, layer := withGates(b, 0, nil), vars{}
		for i := range n {
			name := fmt.Sprintf("model.%x", sha256.Sum256(fmt.Append(nil, i)))
			require.NoError(b, reg.Register(health.Check{Name: name, Mode: health.Off}))
			layer[fmt.Sprintf("HEALTH_MODEL_%X_MODE", sha256.Sum256([]byte(name)))] = "off"
		}
		for b.Loop() {
			require.NoError(b, reg.Override(layer))
			require.NoError(b, reg.Override(nil))
		}
	})
}

// BenchmarkHeartbeatsThroughAPause gives each heartbeat a gap, and an attempt.
func BenchmarkHeartbeatsThroughAPause(b *testing.B) {
	tenfold(b, 10_000, func(b *testing.B, n int) {
		reg := withGates(b, 0, nil)
		for i := range n {
			require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: health.NewHeartbeat(time.Hour), Interval: time.Hour}))
		}
		for b.Loop() {
			reg.Pause()
			reg.Resume()
		}
	})
}

// BenchmarkAttempt is the registry's own cost for one, among 10,000 checks.
func BenchmarkAttempt(b *testing.B) {
	const n = 10_000
	reg, quick := withGates(b, 0, nil), health.CheckerFunc(func(context.Context) error { return nil })
	for i := range n {
		require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: quick, Interval: time.Hour}))
	}
	for b.Loop() {
		require.NoError(b, reg.Refresh(b.Context()))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/attempt")
}

func BenchmarkOneResult(b *testing.B) {
	for _, watchers := range []int{1, 5000} {
		b.Run(fmt.Sprint(watchers, " watchers"), func(b *testing.B) {
			var gate health.Gate
			gate.Open()
			reg := withGates(b, 1, &gate)
			for range watchers {
				<-reg.Watch(b.Context())
			}
			for b.Loop() {
				gate.Open()
			}
		})
	}
}

func BenchmarkStartWith10000Checks(b *testing.B) {
	for _, strays := range []int{0, 100} {
		b.Run(fmt.Sprint(strays, " stray variables"), func(b *testing.B) {
			env, checks := vars{}, make([]health.Check, 10_000)
			for i := range strays {
				env[fmt.Sprint("HEALTH_GONE_", i, "_GRACE")] = "5"
			}
			for i := range checks {
				checks[i] = health.Check{Name: fmt.Sprint("shard-", i), Mode: health.Off}
			}
			for b.Loop() {
				b.StopTimer()
				reg := health.New(health.Config{Env: env, Logger: slog.New(slog.DiscardHandler)})
				require.NoError(b, reg.Register(checks...))
				b.StartTimer()
				reg.Start()
			}
		})
	}
}

// BenchmarkPassingProbe compares answers with the least that a handler can do.
func BenchmarkPassingProbe(b *testing.B) {
	run := func(name string, h http.Handler) {
		b.Run(name, func(b *testing.B) {
			req, w := httptest.NewRequest(http.MethodGet, "/", nil), sink{http.Header{}}
			req.Header.Set("Accept", "*/*")
			b.ReportAllocs()
			for b.Loop() {
				clear(w.header)
				h.ServeHTTP(w, req)
			}
		})
	}
	ok := []byte("ok")
	run("floor", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write(ok)
	}))
	for _, n := range []int{10, 10_000} {
		var gate health.Gate
		gate.Open()
		reg := withGates(b, n, &gate)
		group, err := reg.Group("all", names(reg.Report(0).Checks)...)
		require.NoError(b, err)
		run(fmt.Sprint("registry of ", n), reg.ReadyHandler())
		run(fmt.Sprint("group of ", n), group)
	}
}

func BenchmarkOverrideOfEveryCheck(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			reg, layer := withGates(b, n, new(health.Gate)), vars{}
			for i := range n {
				layer[fmt.Sprint("HEALTH_C", i, "_MODE")] = "observe"
			}
			for b.Loop() {
				require.NoError(b, reg.Override(layer))
				require.NoError(b, reg.Override(nil))
			}
		})
	}
}
