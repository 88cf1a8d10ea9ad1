package health_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestDownFromBootIsNeverReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "etcd", Checker: failing(errDown), Grace: time.Minute})
		assert.Equal(t, health.Fail, r.status("etcd"))
		for range 200 {
			require.Equal(t, 503, r.code("/readyz"))
			elapse(time.Second)
		}
	})
}

func TestFailsExactlyGraceAfterTheFirstFailureAndStaysFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := passing()
		r := started(t, health.Check{Name: "etcd", Checker: etcd, Grace: 30 * time.Second, Interval: time.Hour})
		etcd.Fail(errDown)
		r.refresh()
		elapse(30*time.Second - 1)
		assert.Equal(t, health.Warn, r.status("etcd"))
		assert.True(t, r.IsReady())
		elapse(1)
		assert.Zero(t, r.result("etcd").GraceEnds)
		for range 10 * 30 {
			require.Equal(t, 503, r.code("/readyz"))
			require.Equal(t, 200, r.code("/livez"), "a lost dependency must not cause a restart")
			elapse(time.Second)
		}
	})
}

func TestTheWindowEndsOnFreshEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each call reports the state at its beginning, nine seconds late.
		etcd := passing()
		r := started(t, health.Check{
			Name: "etcd", Grace: 10 * time.Second, Timeout: time.Minute,
			Checker: health.CheckerFunc(func(ctx context.Context) error {
				err := etcd.Check(ctx)
				select {
				case <-time.After(9 * time.Second):
				case <-ctx.Done():
				}
				return err
			}),
		})
		elapse(9 * time.Second)
		etcd.Fail(errDown)
		r.refresh()
		elapse(9 * time.Second) // a doomed attempt is under way
		etcd.Pass()
		for range 9 {
			elapse(time.Second)
			require.Equal(t, health.Warn, r.status("etcd"))
		}
		elapse(time.Second)
		assert.Equal(t, health.Pass, r.status("etcd"))
		assert.EqualValues(t, 1, r.result("etcd").Failures, "the cancelled attempt does not count")
	})
}

func TestDegradedPassesAndNoGraceFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := failing(health.Degraded(errDown))
		r := started(t, health.Check{Name: "etcd", Checker: etcd, Grace: time.Minute})
		elapse(time.Hour)
		assert.Equal(t, health.Warn, r.Report(health.Readiness).Status)
		assert.Zero(t, r.result("etcd").Failures)
		etcd.Fail(health.NoGrace(errDown))
		r.refresh()
		assert.False(t, r.IsReady())
	})
}

func TestFlappingStaysFailedBelowTheThreshold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := passing()
		r := started(t, health.Check{Name: "etcd", Checker: etcd, SuccessThreshold: 3})
		require.True(t, r.IsReady(), "the first pass needs no streak")
		for range 20 {
			for _, err := range []error{errDown, nil, nil} {
				etcd.Script(err)
				r.refresh()
				require.ErrorIs(t, r.Err(health.Readiness), errDown)
			}
		}
		assert.Contains(t, r.body("/readyz"), "[-]etcd failed: recovering, 1 more to pass")
		r.refresh()
		assert.True(t, r.IsReady())
	})
}

// A blackholed call is lost: it does not return when the outage ends.
func TestGraceBoundsHoldForRandomOutages(t *testing.T) {
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			upTo := func(d time.Duration) time.Duration { return 1 + time.Duration(rng.Int64N(int64(d))) }
			c := health.Check{
				Name: "etcd", Grace: upTo(time.Minute),
				Interval: 200*time.Millisecond + upTo(40*time.Second), Timeout: upTo(20 * time.Second),
			}
			bound := c.Interval + c.Grace + 2*c.Timeout
			blackhole := seed%2 == 0
			about := fmt.Sprintf("seed %d, blackhole %v, %+v", seed, blackhole, c)

			etcd := passing()
			c.Checker = health.CheckerFunc(func(ctx context.Context) error {
				err := etcd.Check(ctx)
				if err != nil && blackhole {
					<-ctx.Done()
				}
				return err
			})
			r := started(t, c)
			for range 6 {
				elapse(upTo(2 * c.Interval))
				lastPass, failuresLogged := r.result("etcd").LastPass, len(r.log.with("check failed"))
				etcd.Fail(errDown)
				short := rng.IntN(2) == 0
				if short {
					elapse(c.Grace - upTo(c.Grace>>rng.IntN(12)+1))
				} else {
					elapse(bound - time.Since(lastPass))
					require.False(t, r.IsReady(), about)
				}
				etcd.Pass()
				elapse(c.Timeout + c.Interval)
				require.Equal(t, health.Pass, r.status("etcd"), about)
				if short {
					require.Len(t, r.log.with("check failed"), failuresLogged, about)
				}
			}
		})
	}
}
