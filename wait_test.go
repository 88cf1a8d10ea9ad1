package health_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestWaitReadySaysWhatHeldItBack(t *testing.T) {
	for want, giveUp := range map[error]func(*rig, context.CancelFunc){
		context.Canceled:   func(_ *rig, cancel context.CancelFunc) { cancel() },
		health.ErrDraining: func(r *rig, _ context.CancelFunc) { r.Drain() },
		health.ErrClosed:   func(r *rig, _ context.CancelFunc) { r.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := started(t, health.Check{Name: "etcd", Checker: failing(errDown)})
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Minute, func() { giveUp(r, cancel) })
			err := r.WaitReady(ctx)
			assert.ErrorIs(t, err, want)
			assert.ErrorContains(t, err, "etcd: down")
		})
	}
}

func TestRefreshWaitsForAFreshAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, start := passing(), time.Now()
		r := started(t, health.Check{Name: "db", Checker: health.CheckerFunc(func(ctx context.Context) error {
			defer time.Sleep(time.Second)
			return db.Check(ctx)
		})})
		db.Fail(errDown) // too late for the running attempt
		require.NoError(t, r.Refresh(t.Context()))
		assert.ErrorIs(t, r.Err(0), errDown)
		assert.EqualValues(t, 2, r.result("db").Attempts, "the running attempt was left to end")
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestRefreshWaitsForEveryCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "a", Checker: takes(time.Millisecond)},
			health.Check{Name: "b", Checker: takes(time.Second)}, health.Check{Name: "c", Checker: takes(2 * time.Millisecond)})
		elapse(time.Second)
		r.refresh()
		for _, res := range r.Report(0).Checks {
			assert.EqualValues(t, 2, res.Attempts, res.Name)
		}
	})
}

func TestRefreshEndsWhenItCannotFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := health.Check{Name: "db", Checker: hanging(), Timeout: time.Hour}
		r := started(t, hung)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, r.Refresh(ctx), context.DeadlineExceeded)

		time.AfterFunc(time.Second, func() { r.Unregister("db") })
		assert.NoError(t, r.Refresh(t.Context()))

		require.NoError(t, r.Register(hung))
		time.AfterFunc(time.Second, r.Close)
		assert.ErrorIs(t, r.Refresh(t.Context()), health.ErrClosed)
	})
}
