package health_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

func TestSilenceCountsFromTheLastBeatOrTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Minute)
		elapse(time.Hour)
		r := started(t, health.Check{Name: "loop", Checker: loop, Probes: health.Liveness})
		for range 2 {
			elapse(time.Minute)
			r.refresh()
			require.True(t, r.IsLive())
			elapse(5 * time.Second)
			require.ErrorContains(t, r.Err(health.Liveness), "no beat for 1m")
			loop.Beat()
		}
		loop.Standby()
		elapse(time.Hour)
		assert.True(t, r.IsLive())
		loop.Beat()
		elapse(2 * time.Minute)
		assert.False(t, r.IsLive())
	})
}

func TestOneStuckWorkerIsFoundAmongBusyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Minute)
		busy := func(d time.Duration) {
			for range d / time.Second {
				done := loop.Track()
				elapse(time.Second)
				loop.Beat()
				done()
				done()
			}
		}
		busy(2 * time.Minute)
		stuck := loop.Track()
		busy(time.Minute)
		assert.NoError(t, loop.Check(t.Context()))
		busy(time.Second)
		loop.Standby()
		assert.EqualError(t, loop.Check(t.Context()), "a unit of work has not ended for 1m1s; the limit is 1m0s")
		stuck()
		assert.NoError(t, loop.Check(t.Context()))
	})
}

func TestAbortIsAtOnceAndForGood(t *testing.T) {
	loop := health.NewHeartbeat(time.Hour)
	r := newRig(t, health.Config{}, health.Check{Name: "loop", Checker: loop, Probes: health.Liveness, Grace: time.Hour})
	r.Start()
	loop.Abort(health.Degraded(errDown))
	assert.False(t, r.IsLive())
	loop.Abort(nil)
	loop.Beat()
	loop.Standby()
	r.refresh()
	assert.ErrorIs(t, r.Err(health.Liveness), errDown)
	assert.Equal(t, health.OutcomeNoGrace, health.OutcomeOf(loop.Check(t.Context())))
}

func TestPausedTimeIsNoSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		beats, works, wrapped := health.NewHeartbeat(time.Minute), health.NewHeartbeat(time.Minute), health.NewHeartbeat(time.Minute)
		works.Standby()
		works.Track()
		r := started(t,
			health.Check{Name: "beats", Checker: beats}, health.Check{Name: "beats-again", Checker: beats},
			health.Check{Name: "works", Checker: works}, health.Check{Name: "wrapped", Checker: health.CheckerFunc(wrapped.Check)})
		for range 3 {
			elapse(20 * time.Second)
			r.Pause()
			elapse(time.Hour)
			r.Resume()
			r.Pause() // before an attempt could begin
			elapse(time.Second)
			r.Resume()
			r.refresh()
			require.NoError(t, r.Err(0))
		}
		elapse(1)
		r.refresh()
		for _, res := range r.Report(0).Checks {
			assert.Equal(t, health.Fail, res.Status, res.Name)
		}
	})
}

func TestAHeartbeatNeedsALimit(t *testing.T) {
	for _, h := range []*health.Heartbeat{health.NewHeartbeat(0), health.NewHeartbeat(-1), {}} {
		assert.ErrorContains(t, health.New(health.Config{}).Register(health.Check{Name: "loop", Checker: h}), "maxSilence above zero")
	}
}

func TestHeartbeatConforms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Second)
		healthtest.Conform(t, healthtest.Subject{Checker: loop, Break: loop.Beat, Heal: loop.Standby})
	})
}

func TestBeatAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, health.NewHeartbeat(time.Second).Beat))
}

// directAndWrapped runs a test with a heartbeat as the checker, and behind another.
func directAndWrapped(t *testing.T, limit time.Duration, test func(*testing.T, *health.Heartbeat, health.Checker)) {
	for _, name := range []string{"direct", "wrapped"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if loop := health.NewHeartbeat(limit); name == "direct" {
					test(t, loop, loop)
				} else {
					test(t, loop, health.CheckerFunc(loop.Check))
				}
			})
		})
	}
}

func TestLivenessIsJudgedOnlyOnWhatFollowsStartup(t *testing.T) {
	for _, grace := range []time.Duration{0, 30 * time.Second} {
		for _, startup := range []time.Duration{9 * time.Second, 20 * time.Second, 2 * time.Minute} {
			directAndWrapped(t, 10*time.Second, func(t *testing.T, loop *health.Heartbeat, checker health.Checker) {
				var boot health.Gate
				loop.Track()
				r := started(t, health.Check{Name: "boot", Checker: &boot, Probes: health.Startup},
					health.Check{Name: "loop", Checker: checker, Probes: health.Liveness, Grace: grace})
				elapse(startup)
				boot.Open()
				for range (10*time.Second + grace) / time.Second {
					require.Equal(t, all, r.verdicts())
					elapse(time.Second)
				}
				elapse(5 * time.Second)
				assert.False(t, r.IsLive())
			})
		}
	}
}

func TestWhatWasAbortedStaysDead(t *testing.T) {
	for steps, live := range map[string]bool{
		"start boot abort close": false, "start boot close abort": false, "start boot abort drain close": false,
		"start abort": false, "start abort boot": false, "abort start": false, "start pause abort close": false,
		"start boot drain abort": true, "start boot drain close abort": true, "start drain abort": true, "start boot close drain abort": true,
	} {
		directAndWrapped(t, time.Hour, func(t *testing.T, loop *health.Heartbeat, checker health.Checker) {
			var boot health.Gate
			r := newRig(t, showAll, health.Check{Name: "boot", Checker: &boot, Probes: health.Startup},
				health.Check{Name: "loop", Checker: checker, Probes: health.Liveness, Grace: time.Hour})
			for step := range strings.FieldsSeq(steps) {
				map[string]func(){
					"start": r.Start, "boot": boot.Open, "pause": r.Pause, "drain": r.Drain, "close": r.Close, "abort": func() { loop.Abort(errDown) },
				}[step]()
				synctest.Wait()
			}
			elapse(5 * time.Second)
			assert.Equal(t, live, r.verdicts()&health.Liveness != 0, steps)
			assert.Equal(t, !live, strings.Contains(r.body("/livez"), "[-]loop failed: the loop has ended: down"), steps)
			assert.Equal(t, !live, len(r.log.with("live=false grace_left=0s error=the loop has ended")) > 0, steps)
		})
	}
}

func TestStuckWorkIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Minute)
		loop.Beat()
		loop.TrackNamed("finished")()
		elapse(2 * time.Second)
		done := loop.TrackNamed("shop/web\n")
		elapse(time.Minute)
		assert.EqualError(t, loop.Check(t.Context()), `at work on "shop/web\n", and no beat for 1m2s; the limit is 1m0s`)
		elapse(time.Second)
		loop.Beat()
		assert.EqualError(t, loop.Check(t.Context()), `the work on "shop/web\n" has not ended for 1m1s; the limit is 1m0s`)
		done()
		assert.NoError(t, loop.Check(t.Context()))
	})
}

func TestSilenceBeforeStartDoesNotCountAgainstLiveness(t *testing.T) {
	directAndWrapped(t, 10*time.Second, func(t *testing.T, loop *health.Heartbeat, checker health.Checker) {
		loop.Beat()
		elapse(time.Minute)
		r := started(t, health.Check{Name: "loop", Checker: checker, Probes: health.Liveness})
		elapse(10 * time.Second)
		assert.True(t, r.IsLive())
		elapse(time.Hour)
		assert.Len(t, r.log.with("ERROR"), 1, "a longer silence is no new cause")

		loop.Abort(errDown)
		r.Close()
		assert.Len(t, r.log.with("live=false grace_left=0s error=the loop has ended: down"), 1)
	})
}

func TestAnAbortIsHeardThroughAWrapperThatIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Hour)
		r := started(t, health.Check{Name: "loop", Probes: health.Liveness, Checker: health.CheckerFunc(func(ctx context.Context) error {
			time.Sleep(time.Second)
			return loop.Check(ctx)
		})})
		loop.Abort(nil)
		elapse(time.Millisecond)
		r.Drain()
		r.Close()
		elapse(time.Second)
		assert.False(t, r.IsLive())
	})
}

func TestAHeartbeatThatIsNoLongerReadMayBeAborted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var term atomic.Pointer[health.Heartbeat]
		term.Store(health.NewHeartbeat(time.Hour))
		r := started(t, health.Check{Name: "loop", Probes: health.Liveness, Checker: health.CheckerFunc(func(ctx context.Context) error {
			return term.Load().Check(ctx)
		})})
		old := term.Swap(health.NewHeartbeat(time.Hour))
		old.Abort(nil)
		elapse(time.Minute)
		r.Close()
		assert.True(t, r.IsLive())
		assert.Error(t, old.Check(t.Context()))
	})
}

func TestWhatIsDoneToOneCheckDoesNotRestartAnothersSilence(t *testing.T) {
	directAndWrapped(t, 10*time.Second, func(t *testing.T, loop *health.Heartbeat, checker health.Checker) {
		r := started(t, health.Check{Name: "ready", Checker: checker}, health.Check{Name: "live", Checker: checker, Probes: health.Liveness, Mode: health.Off})
		other := started(t, health.Check{Name: "live", Checker: checker, Probes: health.Liveness})
		other.Pause()
		elapse(time.Minute)
		other.Resume()
		r.override(vars{"HEALTH_LIVE_MODE": "enforce"})
		r.refresh()
		other.refresh()
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
		assert.Equal(t, "no beat", r.result("ready").Reason)
		assert.True(t, other.IsLive(), "its own pause does not count for it")
		loop.Beat()
		r.refresh()
		assert.Equal(t, all, r.verdicts())
	})
}

func TestAWrapperThatTakesNoHarmFromAnAbortStaysLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := health.NewHeartbeat(time.Hour)
		r := started(t, health.Check{Name: "loop", Probes: health.Liveness, Checker: health.CheckerFunc(func(ctx context.Context) error {
			return health.Excused(loop.Check(ctx))
		})})
		loop.Abort(nil)
		for _, step := range []func(){r.refresh, r.Drain, r.refresh, r.Close} {
			step()
			assert.True(t, r.IsLive())
		}
	})
}
