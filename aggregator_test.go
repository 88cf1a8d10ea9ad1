package health_test

import (
	"context"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

// verdicts returns the probes that pass, having checked that every way of asking agrees.
func (r *rig) verdicts() (passing health.Probe) {
	r.t.Helper()
	for _, p := range []struct {
		probe  health.Probe
		passes bool
		route  string
	}{{health.Readiness, r.IsReady(), "/readyz"}, {health.Liveness, r.IsLive(), "/livez"}, {health.Startup, r.IsStarted(), "/startupz"}} {
		require.Equal(r.t, p.passes, r.Err(p.probe) == nil, "Err(%v)", p.probe)
		require.Equal(r.t, p.passes, r.Report(p.probe).Status != health.Fail, "Report(%v)", p.probe)
		require.Equal(r.t, p.passes, r.code(p.route) == 200, p.route)
		require.Equal(r.t, p.passes, r.code(p.route+"?verbose") == 200, p.route)
		if p.passes {
			passing |= p.probe
		}
	}
	return passing
}

const all = health.Readiness | health.Liveness | health.Startup

func TestUnreadyButLiveBeforeStart(t *testing.T) {
	r := newRig(t, health.Config{})
	assert.Equal(t, health.Liveness, r.verdicts())
	assert.ErrorIs(t, r.Err(health.Readiness), health.ErrNotStarted)
	assert.ErrorIs(t, r.Err(health.Startup), health.ErrNotStarted)
	r.Start()
	assert.Equal(t, all, r.verdicts())
}

func TestStartupPassesOnceAndNeverReverts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port, late := failing(errDown), failing(errDown)
		r := started(t, health.Check{Name: "port", Checker: port, Probes: health.Startup})
		assert.Equal(t, health.Liveness, r.verdicts())
		assert.Equal(t, []string{"port"}, names(r.Report(health.Readiness).Checks))

		port.Script(nil, errDown)
		elapse(time.Hour)
		r.refresh()
		assert.Equal(t, all, r.verdicts())
		assert.Equal(t, 2, port.Calls(), "it stops running")
		assert.Empty(t, r.Report(health.Readiness).Checks)

		require.NoError(t, r.Register(health.Check{Name: "late", Checker: late, Probes: health.Startup}))
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
		late.Pass()
		r.refresh()
		assert.Equal(t, all, r.verdicts())

		for i, step := range []func(){r.Pause, r.Resume, func() { r.override(vars{"HEALTH_MAINTENANCE": "on"}) }, r.Drain, r.Close} {
			step()
			synctest.Wait()
			assert.NotZero(t, r.verdicts()&health.Startup, "step %d", i)
		}
	})
}

func TestLivenessErrsTowardsNotKilling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var boot health.Gate
		r := started(t,
			health.Check{Name: "boot", Checker: &boot, Probes: health.Startup},
			health.Check{Name: "loop", Checker: failing(errDown), Probes: health.Liveness, Grace: time.Minute},
			health.Check{Name: "slow", Checker: hanging(), Probes: health.Liveness, Timeout: time.Hour})
		elapse(time.Minute - 1)
		assert.Equal(t, health.Pending, r.status("loop"), "grace without a first pass")
		elapse(1)
		assert.Equal(t, health.Fail, r.status("loop"))
		assert.Equal(t, health.Liveness, r.verdicts(), "not judged until started")

		boot.Open()
		elapse(time.Minute - 1)
		assert.Equal(t, all, r.verdicts(), "it is judged from now on, with its whole grace")
		elapse(1)
		assert.Equal(t, health.Startup, r.verdicts())
		assert.Equal(t, []string{"loop"}, names(r.Report(health.Readiness).Checks))
		r.Unregister("loop")
		assert.Equal(t, all, r.verdicts(), "a pending check passes")

		require.NoError(t, r.Register(health.Check{Name: "dead", Checker: new(health.Gate), Probes: health.Liveness}))
		assert.False(t, r.IsLive())
		r.Drain()
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
	})
}

func TestUnearnedGraceIsForLivenessOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "both", Checker: failing(errDown), Probes: health.Liveness | health.Readiness, Grace: time.Minute})
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
		assert.ErrorIs(t, r.Err(health.Readiness), health.ErrPending)
		assert.ErrorIs(t, r.Err(health.Readiness), errDown)
	})
}

func TestDrainIsAtOnceAndForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := passing()
		r := started(t, health.Check{Name: "etcd", Checker: etcd, Grace: time.Hour})
		etcd.Fail(errDown)
		r.refresh()
		r.Drain()
		assert.False(t, r.IsReady())
		etcd.Pass()
		r.refresh()
		logged := len(r.log.with(""))
		for range 100 {
			require.Equal(t, health.Liveness|health.Startup, r.verdicts())
		}
		assert.ErrorIs(t, r.Err(health.Readiness), health.ErrDraining)
		assert.Len(t, r.log.with(""), logged)

		for i, step := range []func(){
			r.Start, r.Pause, r.Resume, func() { r.override(vars{"HEALTH_MAINTENANCE": "on"}) }, func() { r.override(nil) },
		} {
			step()
			elapse(time.Minute)
			assert.Equal(t, health.Liveness|health.Startup, r.verdicts(), "step %d", i)
		}
	})
}

func TestObservedAndOffChecksNeverFailAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		off := failing(errDown)
		r := started(t, health.Check{Name: "off", Checker: off, Probes: all, Mode: health.Off})
		r.refresh()
		assert.Equal(t, health.Pass, r.Report(all).Status)
		assert.Zero(t, off.Calls())

		require.NoError(t, r.Register(health.Check{Name: "new", Checker: failing(errDown), Probes: all, Mode: health.Observe}))
		r.refresh()
		assert.Equal(t, all, r.verdicts())
		assert.Equal(t, health.Warn, r.Report(health.Readiness).Status)
		assert.Contains(t, r.body("/readyz?verbose"), "[+]new warn: failing, but only observed")
	})
}

func TestErrListsCausesInNameOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t,
			health.Check{Name: "c", Checker: failing(&fs.PathError{Op: "open", Path: "/data", Err: fs.ErrNotExist})},
			health.Check{Name: "b", Checker: passing()},
			health.Check{Name: "a", Checker: hanging()})
		err := r.Err(0)
		assert.IsType(t, new(multierror.Error), err)
		assert.EqualError(t, err, "a: has not passed yet; c: open /data: file does not exist")
		var cause *fs.PathError
		assert.ErrorAs(t, err, &cause)

		assert.NoError(t, r.Err(health.Liveness|health.Startup))
		assert.Error(t, r.Err(health.Liveness|health.Readiness))
		assert.ErrorContains(t, r.Err(64), "unknown probe")

		r.Report(0).Checks[0].Name = "changed"
		assert.Equal(t, []string{"a", "b", "c"}, names(r.Report(0).Checks))
	})
}

func TestGateReachesTheVerdictBeforeItReturns(t *testing.T) {
	var gate health.Gate
	first := newRig(t, health.Config{}, health.Check{Name: "gate", Checker: &gate, SuccessThreshold: 5})
	second := newRig(t, health.Config{}, health.Check{Name: "gate", Checker: &gate})
	first.Start()
	assert.Equal(t, health.Fail, first.status("gate"), "the zero value is shut")
	gate.Open()
	second.Start()
	for range 100 {
		require.True(t, first.IsReady() && second.IsReady())
		gate.Shut(errDown)
		require.ErrorIs(t, first.Err(0), errDown)
		require.False(t, second.IsReady())
		gate.Open()
	}
	require.NoError(t, first.Register(health.Check{Name: "again", Checker: &gate}))
	assert.True(t, first.IsReady())
}

func TestAShutGateGetsItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		gate.Open()
		r := started(t, health.Check{Name: "gate", Checker: &gate, Grace: time.Minute})
		gate.Shut(nil)
		elapse(time.Minute - 1)
		gate.Shut(errDown)
		assert.Equal(t, health.Warn, r.status("gate"))
		elapse(1)
		assert.ErrorIs(t, r.Err(0), errDown)
		gate.Open()
		gate.Shut(health.NoGrace(errDown))
		assert.False(t, r.IsReady())
	})
}

type invertedGate struct{ *health.Gate }

func (g invertedGate) Check(ctx context.Context) error {
	if g.Gate.Check(ctx) == nil {
		return errDown
	}
	return nil
}

func TestAWrappedGateIsPolled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := invertedGate{new(health.Gate)}
		r := started(t, health.Check{Name: "gate", Checker: gate})
		gate.Open()
		assert.True(t, r.IsReady())
		elapse(5 * time.Second)
		assert.False(t, r.IsReady())
	})
}

func TestGateConforms(t *testing.T) {
	var gate health.Gate
	gate.Open()
	healthtest.Conform(t, healthtest.Subject{Checker: &gate, Break: func() { gate.Shut(nil) }, Heal: gate.Open})
}

func TestTheEndOfStartupGivesReadinessNoMoreGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var boot, both health.Gate
		both.Open()
		r := started(t, health.Check{Name: "boot", Checker: &boot, Probes: health.Startup},
			health.Check{Name: "both", Checker: &both, Probes: health.Readiness | health.Liveness, Grace: time.Minute})
		both.Shut(nil)
		elapse(40 * time.Second)
		boot.Open()
		elapse(20*time.Second - 1)
		assert.Equal(t, all, r.verdicts())
		elapse(1)
		assert.Equal(t, health.Startup|health.Liveness, r.verdicts())
		elapse(40*time.Second - 1)
		assert.True(t, r.IsLive())
		elapse(1)
		assert.False(t, r.IsLive())
	})
}

func TestIsDrainingAndIsClosed(t *testing.T) {
	first, second := newRig(t, health.Config{}), newRig(t, health.Config{})
	first.Start()
	assert.False(t, first.IsDraining() || first.IsClosed())
	first.Drain()
	assert.True(t, first.IsDraining() && !first.IsClosed())
	second.Close()
	assert.True(t, second.IsDraining() && second.IsClosed())
}
