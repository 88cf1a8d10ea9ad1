package health_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestPauseCancelsAttemptsAndKeepsTheVerdicts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, late := passing(), passing()
		r := started(t, health.Check{Name: "db", Checker: db})
		idle := goroutines()
		db.Hang()
		elapse(5 * time.Second)
		r.Pause()
		require.NoError(t, r.Register(health.Check{Name: "late", Checker: late, Mode: health.Observe}))
		elapse(time.Hour)
		r.Pause()
		r.refresh()
		assert.Equal(t, all, r.verdicts())
		assert.Equal(t, idle, goroutines())
		assert.Equal(t, []int{2, 0}, []int{db.Calls(), late.Calls()})

		db.Fail(errDown)
		r.Resume()
		synctest.Wait()
		r.Resume()
		assert.False(t, r.IsReady())
		assert.Equal(t, []int{3, 1}, []int{db.Calls(), late.Calls()})
	})
}

func TestPausedTimeUsesUpNoGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		gate.Open()
		db := passing()
		r := started(t,
			health.Check{Name: "db", Checker: db, Grace: 30 * time.Second},
			health.Check{Name: "gate", Checker: &gate, Grace: 20 * time.Second})
		db.Fail(errDown)
		r.refresh()
		elapse(10 * time.Second)
		r.Pause()
		for range 2 {
			elapse(time.Hour)
			gate.Shut(nil)
		}
		for _, res := range r.Report(0).Checks {
			assert.Equal(t, 20*time.Second, time.Until(res.GraceEnds), res.Name)
		}
		r.Resume()
		elapse(20*time.Second - 1)
		assert.True(t, r.IsReady())
		elapse(1)
		assert.Equal(t, []health.Status{health.Fail, health.Fail}, []health.Status{r.status("db"), r.status("gate")})
	})
}

func TestStartupChecksMustPassAgainAfterResume(t *testing.T) {
	for _, probes := range []health.Probe{health.Startup, health.Startup | health.Readiness} {
		synctest.Test(t, func(t *testing.T) {
			port := passing()
			r := started(t, health.Check{Name: "port", Checker: port, Probes: probes, Grace: time.Hour})
			for wait := time.Millisecond; wait < 10*time.Second; wait *= 3 {
				r.Pause()
				elapse(time.Hour)
				port.Fail(errDown)
				r.Resume()
				require.Equal(t, health.Liveness|health.Startup, r.verdicts())
				elapse(wait)
				require.False(t, r.IsReady())

				port.Pass()
				elapse(wait/10 + 10*time.Millisecond)
				require.True(t, r.IsReady(), "a tenth of the wait of %v, plus 10ms", wait)
			}
			calls := port.Calls()
			elapse(time.Hour)
			assert.Equal(t, probes == health.Startup, port.Calls() == calls)
		})
	}
}

func TestTheApplicationIsHeardInAPause(t *testing.T) {
	var gate health.Gate
	loop := health.NewHeartbeat(time.Hour)
	r := newRig(t, health.Config{}, health.Check{Name: "gate", Checker: &gate}, health.Check{Name: "loop", Checker: loop, Probes: health.Liveness})
	r.Start()
	r.Pause()
	gate.Open()
	assert.Equal(t, all, r.verdicts())
	loop.Abort(nil)
	assert.Equal(t, health.Startup, r.verdicts())
}

func TestTheTimeBetweenPausesAddsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := started(t, health.Check{Name: "db", Checker: db})
		db.Hang()
		for range 3 {
			require.True(t, r.IsReady())
			r.Pause()
			elapse(time.Minute)
			r.Resume()
			elapse(2900 * time.Millisecond)
		}
		assert.ErrorIs(t, r.Err(0), health.ErrTimeout)
	})
}

func TestOnePauseDoesNotFailASlowCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "db", Checker: takes(2900 * time.Millisecond)})
		for range 10 {
			elapse(2800 * time.Millisecond)
			r.Pause()
			r.Resume()
			elapse(2900 * time.Millisecond)
			r.Pause()
			r.Resume()
		}
		assert.EqualValues(t, []uint64{10, 0}, []uint64{r.result("db").Attempts, r.result("db").Failures})
	})
}

func TestACheckersContextEndsWhenItsAttemptDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// It gives its verdict on silence just in time, as a witness does.
		r := started(t, health.Check{Name: "db", Checker: health.CheckerFunc(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			_ = takes(time.Until(deadline) - time.Millisecond).Check(ctx)
			return health.Excused(errDown)
		})})
		elapse(3 * time.Second)
		for range 100 {
			r.Pause()
			elapse(time.Second)
			r.Resume()
			elapse(1500 * time.Millisecond)
			require.True(t, r.IsReady())
		}
		assert.Greater(t, r.result("db").Attempts, uint64(10))
	})
}

func TestAShorterTimeoutAfterAPauseStillLeavesTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := hanging()
		r := started(t, health.Check{Name: "db", Timeout: 30 * time.Second, Checker: health.CheckerFunc(func(ctx context.Context) error {
			return errors.Join(takes(10*time.Millisecond).Check(ctx), db.Check(ctx))
		})})
		elapse(11 * time.Second)
		r.Pause()
		r.override(vars{"HEALTH_DB_TIMEOUT": "3s"})
		synctest.Wait()
		db.Pass()
		r.Resume()
		elapse(10 * time.Millisecond)
		assert.True(t, r.IsReady())
		assert.Zero(t, r.result("db").Failures)
	})
}

func TestAnErrorAcrossAFreezeEarnsOneRetryAndStaysTheCause(t *testing.T) {
	for name, tc := range map[string]struct {
		first, then error // nil: no answer
		calls       int32
	}{
		"the same again":     {errDown, errDown, 2},
		"then silence":       {errDown, nil, 2},
		"a retry is harmful": {health.RetryAfter(errDown, time.Minute), errDown, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			r := started(t, health.Check{Name: "db", RetryInterval: time.Hour, Checker: health.CheckerFunc(func(ctx context.Context) error {
				err := map[bool]error{true: tc.first, false: tc.then}[calls.Add(1) == 1]
				if time.Sleep(550 * time.Millisecond); err == nil {
					<-ctx.Done()
				}
				return err
			})})
			for range 40 {
				elapse(100 * time.Millisecond)
				r.Freeze(200*time.Millisecond, func() {})
			}
			assert.Equal(t, tc.calls, calls.Load(), name)
			assert.EqualError(t, r.Err(0), "db: down", name)
		})
	}
}

func TestACheckersOwnTimeoutStillWorksAfterAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		thawed := make(chan struct{})
		r := started(t, health.Check{Name: "cache", Checker: health.CheckerFunc(func(ctx context.Context) error {
			<-thawed
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			<-ctx.Done()
			return health.Excused(ctx.Err())
		})})
		r.Freeze(time.Minute, func() { close(thawed) })
		elapse(100 * time.Millisecond)
		assert.True(t, r.IsReady())
	})
}

func TestAPauseDoesNotUndoAnAttemptThatWasForced(t *testing.T) {
	for name, force := range map[string]func(*rig){
		"refresh":     func(r *rig) { go r.refresh(); synctest.Wait(); r.Pause() },
		"switched on": func(r *rig) { r.override(vars{"HEALTH_DB_MODE": "off"}); r.Pause(); r.override(nil) },
	} {
		synctest.Test(t, func(t *testing.T) {
			db := failing(health.RetryAfter(errDown, time.Hour))
			r := started(t, health.Check{Name: "db", Checker: db})
			db.Hang()
			force(r)
			synctest.Wait()
			db.Pass()
			r.Resume()
			synctest.Wait()
			assert.Equal(t, health.Pass, r.status("db"), name)
		})
	}
}

func TestAContextKeepsItsDeadlineThroughAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		contexts := make(chan context.Context, 10)
		r := started(t, health.Check{Name: "db", Checker: health.CheckerFunc(func(ctx context.Context) error {
			contexts <- ctx
			<-ctx.Done()
			return ctx.Err()
		})})
		for _, pause := range []time.Duration{time.Minute, 0} {
			ctx := <-contexts
			derived, cancel := context.WithTimeout(ctx, time.Hour)
			before, _ := ctx.Deadline()
			if pause > 0 {
				r.Pause()
				time.Sleep(pause)
				r.Resume()
			}
			<-derived.Done()
			after, _ := ctx.Deadline()
			inherited, _ := derived.Deadline()
			assert.Equal(t, before, after)
			assert.Equal(t, before, inherited)
			assert.Equal(t, ctx.Err(), derived.Err())
			assert.Equal(t, pause == 0, time.Now().Equal(before))
			cancel()
		}
	})
}
