package health_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

type spanKey struct{}

// spans is a hook that puts the check's name into a context which has ended.
func spans(ended chan<- health.Attempt) health.Config {
	return health.Config{Hook: func(ctx context.Context, a health.Attempt) (context.Context, func(health.Attempt)) {
		ctx, cancel := context.WithCancel(context.WithValue(ctx, spanKey{}, a.Name))
		cancel()
		return ctx, func(a health.Attempt) { ended <- a }
	}}
}

func TestAHookReachesTheCheckerAndHearsTheRegistrysJudgement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, db, start := make(chan health.Attempt, 10), passing(), time.Now()
		r := newRig(t, spans(ended), health.Check{Name: "db", RetryInterval: time.Hour, Checker: health.CheckerFunc(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 3*time.Second, time.Until(deadline))
			assert.Equal(t, "db", ctx.Value(spanKey{}))
			assert.NoError(t, ctx.Err())
			return db.Check(t.Context())
		})}).start()
		assert.Equal(t, health.Attempt{Name: "db", Began: start, Ended: start, Status: health.Pass}, <-ended)

		for err, status := range map[error]health.Status{errDown: health.Fail, health.Degraded(errDown): health.Warn} {
			db.Fail(err)
			r.refresh()
			synctest.Wait()
			require.Len(t, ended, 1)
			assert.Equal(t, health.Attempt{Name: "db", Began: start, Ended: start, Err: err, Status: status}, <-ended)
		}

		db.Hang()
		for _, want := range []string{"timed out after 3s", "waiting for an earlier call"} {
			r.refresh()
			a := <-ended
			assert.ErrorContains(t, a.Err, want)
			assert.Equal(t, health.Attempt{Name: "db", Began: a.Began, Ended: a.Began.Add(3 * time.Second), Err: a.Err, Status: health.Fail}, a)
		}
		r.Pause()
		r.Resume()
		elapse(time.Second)
		r.Close()
		assert.True(t, (<-ended).Dropped)
		synctest.Wait()
		assert.Empty(t, ended)
	})
}

func TestAGateKeepsItsImmediacyUnderAHook(t *testing.T) {
	var gate health.Gate
	ended := make(chan health.Attempt) // unread, so the hook blocks
	r := newRig(t, spans(ended), health.Check{Name: "gate", Checker: &gate, Interval: time.Hour, RetryInterval: time.Hour})
	r.Start()
	gate.Open()
	assert.True(t, r.IsReady())
	assert.ElementsMatch(t, []health.Status{health.Fail, health.Pass}, []health.Status{(<-ended).Status, (<-ended).Status})
}

func TestABrokenHookChangesNoVerdict(t *testing.T) {
	for name, misbehave := range map[string]func(*testing.T){
		"blocks": func(t *testing.T) { <-t.Context().Done() }, "panics": func(*testing.T) { panic("oops") },
		"exits": func(*testing.T) { runtime.Goexit() }, "gives nil": func(*testing.T) {},
	} {
		for _, atEnd := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				db := passing()
				r := newRig(t, health.Config{Hook: func(context.Context, health.Attempt) (context.Context, func(health.Attempt)) {
					if atEnd {
						return nil, func(health.Attempt) { misbehave(t) }
					}
					misbehave(t)
					return nil, nil
				}}, health.Check{Name: "db", Interval: time.Second, Timeout: time.Second, Checker: health.CheckerFunc(func(ctx context.Context) error {
					return errors.Join(takes(990*time.Millisecond).Check(ctx), db.Check(ctx))
				})}).start()
				elapse(1100 * time.Millisecond)
				require.True(t, r.IsReady(), name)
				if elapse(time.Minute); name == "blocks" {
					elapse(150 * time.Minute) // until there is no room for more
				}
				assert.Zero(t, r.result("db").Failures, name)
				assert.Less(t, runtime.NumGoroutine(), 4200, name)
				assert.Equal(t, name != "gives nil", len(r.log.with("health hook")) == 1, name)
				db.Fail(errDown)
				r.refresh()
				assert.False(t, r.IsReady(), name)
			})
		}
	}
}

func TestNoCallBeginsOnceItsAttemptHasEndedInTheHook(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"close": (*rig).Close, "pause": (*rig).Pause, "unregister": func(r *rig) { r.Unregister("db") }, "off": func(r *rig) { r.override(vars{"HEALTH_DB_MODE": "off"}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			db := passing()
			r := newRig(t, health.Config{Hook: func(ctx context.Context, _ health.Attempt) (context.Context, func(health.Attempt)) {
				time.Sleep(50 * time.Millisecond)
				return ctx, nil
			}}, health.Check{Name: "db", Checker: db}).start()
			elapse(10 * time.Millisecond)
			end(r)
			elapse(time.Hour)
			assert.Zero(t, db.Calls(), name)
		})
	}
}
