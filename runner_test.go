package health_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

func TestProbesNeverReachAChecker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := started(t, health.Check{Name: "db", Checker: db})
		for i := range 10_000 {
			require.Equal(t, 200, r.code([]string{"/readyz", "/readyz?verbose", "/readyz/db", "/readyz?format=json"}[i%4]))
			r.Report(health.Readiness)
		}
		synctest.Wait()
		assert.Equal(t, 1, db.Calls())
	})
}

func TestNoKindOfProbeCallsOrAwaitsAChecker(t *testing.T) {
	for state, db := range map[string]func() *healthtest.Fake{
		"passing": passing, "failing": func() *healthtest.Fake { return failing(errDown) }, "hanging": hanging,
	} {
		synctest.Test(t, func(t *testing.T) {
			db, start := db(), time.Now()
			r := started(t, health.Check{Name: "db", Checker: db, Probes: all})
			group, err := r.Group("g", "db")
			require.NoError(t, err)
			r.mux.Handle("/group", group)
			for _, path := range []string{"/readyz", "/livez", "/startupz", "/readyz/db", "/livez/db", "/startupz/db", "/group"} {
				for _, query := range []string{"", "?verbose", "?history", "?format=json"} {
					require.Contains(t, []int{200, 503}, r.code(path+query))
				}
			}
			synctest.Wait()
			assert.Equal(t, 1, db.Calls(), state)
			assert.Zero(t, time.Since(start), state)
		})
	}
}

func TestProbeAnswersAtOnceWhileTenChecksHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t)
		for i := range 10 {
			require.NoError(t, r.Register(health.Check{Name: fmt.Sprint("c", i), Checker: deaf(t, hanging())}))
		}
		elapse(time.Second)
		start := time.Now()
		assert.Equal(t, 503, r.code("/readyz"))
		assert.Zero(t, time.Since(start))
	})
}

func TestIdleChecksParkNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := goroutines()
		r := started(t)
		for i := range 500 {
			require.NoError(t, r.Register(health.Check{Name: fmt.Sprint("c", i), Checker: passing()}))
		}
		elapse(time.Minute)
		assert.True(t, r.IsReady())
		assert.Equal(t, before, goroutines())
	})
}

func TestAHungCheckFailsCostsOneGoroutineAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := started(t, health.Check{Name: "db", Checker: deaf(t, db), Grace: 10 * time.Second})
		idle := goroutines()
		db.Hang()
		elapse((5 + 10 + 2*3) * time.Second)
		assert.ErrorIs(t, r.Err(health.Readiness), health.ErrTimeout)
		elapse(time.Hour)
		assert.Equal(t, idle+1, goroutines())
		assert.Equal(t, 2, db.Calls())
		assert.ErrorContains(t, r.Err(health.Readiness), "waiting for an earlier call")

		db.Pass()
		elapse(time.Second)
		assert.True(t, r.IsReady())
	})
}

func TestLateResultsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := goroutines()
		var calls atomic.Int32
		r := started(t, health.Check{Name: "db", Timeout: time.Second, Checker: health.CheckerFunc(func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(1500 * time.Millisecond) // into the next attempt
			calls.Add(1)
			return nil
		})})
		for calls.Load() < 1000 {
			elapse(time.Second)
			require.Zero(t, r.result("db").LastPass)
		}
		r.Unregister("db")
		elapse(2 * time.Second)
		assert.Equal(t, before, goroutines())
	})
}

func TestALateResultIsNotTakenForTheNextAttempts(t *testing.T) {
	for _, late := range []error{nil, health.Degraded(errDown), errDown, health.NoGrace(errDown)} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			r := started(t, health.Check{Name: "db", Interval: time.Hour, Checker: health.CheckerFunc(func(context.Context) error {
				if calls.Add(1) > 1 {
					return nil
				}
				time.Sleep(5 * time.Second) // into the next attempt
				return late
			})})
			elapse(5 * time.Second)
			res := r.result("db")
			assert.Equal(t, health.Pass, res.Status, late)
			assert.Equal(t, []uint64{2, 1}, []uint64{res.Attempts, res.Failures}, "%v: a timeout, and then a pass", late)
			assert.EqualValues(t, 2, calls.Load(), late)
		})
	}
}

func TestAWaitingAttemptKeepsItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := make(chan time.Duration, 10)
		ended := make(chan error, 10)
		r := started(t, health.Check{Name: "db", RetryInterval: 10 * time.Millisecond, Checker: health.CheckerFunc(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			if left <- time.Until(deadline); len(left) == 1 {
				time.Sleep(4 * time.Second)
				ended <- ctx.Err()
			}
			return nil
		})})
		elapse(4 * time.Second)
		assert.True(t, r.IsReady())
		assert.Equal(t, context.DeadlineExceeded, <-ended)
		assert.Equal(t, 3*time.Second, <-left)
		assert.Equal(t, 2010*time.Millisecond, <-left)
	})
}

func TestPanicAndGoexitAreFailuresLoggedOncePerOutage(t *testing.T) {
	for _, crash := range []func(){func() { panic(health.Degraded(errDown)) }, runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			var broken atomic.Bool
			r := started(t, health.Check{Name: "db", Checker: health.CheckerFunc(func(context.Context) error {
				if broken.Load() {
					crash()
				}
				return nil
			})})
			for outage := 1; outage <= 2; outage++ {
				broken.Store(true)
				elapse(time.Minute)
				assert.ErrorIs(t, r.Err(health.Readiness), health.ErrPanic)
				assert.Len(t, r.log.with("runner_test.go"), outage)
				broken.Store(false)
				elapse(time.Second)
				assert.True(t, r.IsReady())
			}
		})
	}
}

// pauses returns when each call of c's checker ended its pause, and how long
// that was.
func pauses(t *testing.T, c health.Check, total time.Duration) (waited, lengths []time.Duration) {
	var mu sync.Mutex
	var calls []time.Duration
	start, inner := time.Now(), c.Checker
	c.Name, c.Checker = "db", health.CheckerFunc(func(ctx context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, time.Since(start))
		return inner.Check(ctx)
	})
	r := started(t, c)
	elapse(total)
	r.Close()
	mu.Lock()
	defer mu.Unlock()
	require.Greater(t, len(calls), 10)
	require.Zero(t, calls[0], "the first attempt starts at once")
	for i := 1; i < len(calls); i++ {
		waited, lengths = append(waited, calls[i-1]), append(lengths, calls[i]-calls[i-1])
	}
	return waited, lengths
}

func TestPace(t *testing.T) {
	const ms = time.Millisecond
	fixed := func(d time.Duration) func(time.Duration) time.Duration {
		return func(time.Duration) time.Duration { return d }
	}
	eager := func(limit time.Duration) func(time.Duration) time.Duration {
		return func(waited time.Duration) time.Duration { return min(max(waited/10, 10*ms), limit) }
	}
	afterPass := func(first, then time.Duration) func(time.Duration) time.Duration {
		return func(waited time.Duration) time.Duration {
			if waited == 0 {
				return first
			}
			return then
		}
	}
	for name, tc := range map[string]struct {
		check   health.Check
		results []error
		want    func(waited time.Duration) time.Duration
	}{
		"passing":              {health.Check{}, nil, fixed(5000 * ms)},
		"never passed":         {health.Check{}, []error{errDown}, eager(1000 * ms)},
		"never passed, short":  {health.Check{Interval: 200 * ms}, []error{errDown}, eager(200 * ms)},
		"never passed, custom": {health.Check{RetryInterval: 7000 * ms}, []error{errDown}, fixed(7000 * ms)},
		"failed":               {health.Check{}, []error{nil, errDown}, afterPass(5000*ms, 1000*ms)},
		"failed, custom":       {health.Check{RetryInterval: 300 * ms}, []error{nil, errDown}, afterPass(5000*ms, 300*ms)},
		"never passed, slow":   {health.Check{Interval: 20_000 * ms}, []error{errDown}, eager(4000 * ms)},
		"within grace":         {health.Check{Grace: time.Hour}, []error{nil, errDown}, fixed(5000 * ms)},
	} {
		synctest.Test(t, func(t *testing.T) {
			db := passing()
			db.Script(tc.results...)
			tc.check.Checker = db
			waited, lengths := pauses(t, tc.check, 5*time.Minute)
			distinct := map[time.Duration]bool{}
			for i, got := range lengths {
				want := tc.want(waited[i])
				require.LessOrEqual(t, got, want, name)
				require.GreaterOrEqual(t, got, max(want-want/10, 10*ms), name)
				distinct[got] = true
			}
			assert.Greater(t, len(distinct), 3, "%s: jitter", name)
		})
	}
}

func TestASlowCheckIsNotFloodedWhileItFails(t *testing.T) {
	for most, results := range map[int][]error{90: {nil, errDown}, 140: {errDown}} {
		synctest.Test(t, func(t *testing.T) {
			db := passing()
			db.Script(results...)
			r := started(t, health.Check{Name: "db", Checker: db, Interval: 10 * time.Minute})
			r.refresh()
			elapse(time.Hour)
			assert.LessOrEqual(t, db.Calls(), most)
			db.Pass()
			elapse(2 * time.Minute)
			assert.True(t, r.IsReady(), "a fifth of Interval")
		})
	}
}

func TestReadySoonAfterTheDependencyAppears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := failing(errDown)
		r := started(t, health.Check{Name: "db", Checker: db, Interval: 10 * time.Second})
		elapse(250 * time.Millisecond)
		db.Pass()
		appeared := time.Now()
		require.NoError(t, r.WaitReady(t.Context()))
		assert.LessOrEqual(t, time.Since(appeared), 25*time.Millisecond)
	})
}

func TestResultDescribesTheAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, start := passing(), time.Now()
		r := started(t, health.Check{Name: "db", Grace: time.Minute, Checker: health.CheckerFunc(func(ctx context.Context) error {
			time.Sleep(time.Second)
			return db.Check(ctx)
		})})
		assert.Equal(t, health.Result{Name: "db", Probes: health.Readiness, Grace: time.Minute, Since: start}, r.result("db"))
		elapse(time.Second)
		db.Fail(errDown)
		r.refresh()
		r.refresh()
		at := func(s time.Duration) time.Time { return start.Add(s * time.Second) }
		assert.Equal(t, health.Result{
			Name: "db", Status: health.Warn, Err: errDown, Probes: health.Readiness, Grace: time.Minute,
			Since: at(2), GraceEnds: at(62), LastRun: at(3), LastPass: at(1), Duration: time.Second, Attempts: 3, Failures: 2,
		}, r.result("db"))
	})
}

func TestTheLongestDurationsDoNotOverflow(t *testing.T) {
	const forever = time.Duration(math.MaxInt64)
	db := passing()
	r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: db, Grace: forever, Interval: forever, Timeout: forever})
	r.Start()
	require.NoError(t, r.WaitReady(t.Context()))
	db.Fail(errDown)
	r.refresh()
	r.refresh()
	assert.Equal(t, health.Warn, r.status("db"))
	assert.Equal(t, 3, db.Calls())
}

func TestOverlappingCallsGetPastAStuckOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls, dead atomic.Int32
		r := started(t, health.Check{Name: "db", MaxCalls: 3, Checker: health.CheckerFunc(func(context.Context) error {
			if calls.Add(1); dead.Add(-1) >= 0 {
				<-t.Context().Done()
			}
			return nil
		})})
		idle := goroutines()
		dead.Store(2)
		r.refresh()
		assert.ErrorIs(t, r.Err(0), health.ErrTimeout)
		elapse(5 * time.Second)
		assert.True(t, r.IsReady())

		dead.Store(100)
		before := calls.Load()
		elapse(time.Hour)
		assert.Equal(t, before+1, calls.Load())
		assert.Equal(t, idle+3, goroutines())
		assert.ErrorContains(t, r.Err(0), "waiting for an earlier call")
	})
}

type wrapping struct{ inner []error }

func (w *wrapping) Error() string { return "a: " + w.inner[0].Error() }
func (w *wrapping) Unwrap() error { return w.inner[0] }

type joining struct{ *wrapping }

func (j joining) Unwrap() []error { return j.inner }

func TestABrokenErrorIsAnOrdinaryFailure(t *testing.T) {
	loop, knot := new(wrapping), joining{new(wrapping)}
	loop.inner, knot.inner = []error{loop}, []error{knot, knot}
	for i, broken := range []error{loop, knot, errors.Join(errDown, loop), (*wrapping)(nil), (*fs.PathError)(nil)} {
		synctest.Test(t, func(t *testing.T) {
			var gate health.Gate
			aborted := health.NewHeartbeat(time.Hour)
			r := newRig(t, showAll, health.Check{Name: "gate", Checker: &gate}, health.Check{Name: "loop", Checker: aborted},
				health.Check{Name: "returns", Checker: failing(broken)}, health.Check{Name: "marked", Checker: failing(health.NoGrace(broken))},
				health.Check{Name: "panics", Checker: health.CheckerFunc(func(context.Context) error { panic(broken) })}).start()
			gate.Shut(broken)
			aborted.Abort(broken)
			assert.False(t, health.IsDegraded(broken), i)
			assert.NotErrorIs(t, r.Err(0), health.ErrTimeout, i)
			assert.NotErrorIs(t, r.result("returns").Err, health.ErrPanic, i)
			assert.Equal(t, 5, strings.Count(r.body("/readyz"), "an error of type"), i)
			for _, res := range r.Report(0).Checks {
				assert.Equal(t, health.Fail, res.Status, "%d: %s", i, res.Name)
			}

			db := passing()
			require.NoError(t, r.Register(health.Check{Name: "tolerant", Checker: db, Grace: time.Minute}))
			r.refresh()
			db.Fail(broken)
			r.refresh()
			assert.Equal(t, time.Minute, time.Until(r.result("tolerant").GraceEnds), i)
		})
	}
}

func TestACheckerCanFindItsRegistry(t *testing.T) {
	found := make(chan string, 1)
	var r *rig
	r = newRig(t, health.Config{Env: vars{"HEALTH_DB_INTERVAL": "1h"}}, health.Check{Name: "db", Checker: health.CheckerFunc(func(ctx context.Context) error {
		reg, check := health.FromContext(context.WithoutCancel(ctx))
		found <- fmt.Sprint(reg == r.Registry, " ", check.Name, " ", check.Interval)
		return nil
	})})
	r.Start()
	assert.Equal(t, "true db 1h0m0s", <-found)
	reg, _ := health.FromContext(t.Context())
	assert.Nil(t, reg)
}
