package health_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func (r *rig) override(v vars) {
	r.t.Helper()
	require.NoError(r.t, r.Override(v))
}

func TestAFailingCheckLetsGoWhenItIsOnlyObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, health.Config{Env: vars{"KV": "on"}}, health.Check{Name: "db", Checker: failing(errDown), Flag: "KV", Probes: all}).start()
		events := r.Watch(t.Context())
		<-events
		r.override(vars{"KV": "off"})
		assert.Equal(t, all, r.verdicts())
		synctest.Wait() // startup has ended, so it is judged afresh
		assert.Equal(t, health.Event{Ready: true, Live: true, Started: true, Changed: []health.Result{r.result("db")}}, <-events)

		for _, step := range []struct {
			layer vars
			ready bool
		}{
			{vars{"KV": "off", "HEALTH_DB_MODE": " Enforce\n"}, false}, {vars{"KV": ""}, true}, {vars{"KV": ""}, true}, {nil, false},
		} {
			r.override(step.layer)
			assert.Equal(t, step.ready, r.IsReady(), step.layer)
			assert.True(t, r.IsStarted())
		}
		const changed = "INFO health setting changed check=db "
		assert.Equal(t, []string{
			changed + "from=enforce to=observe variable=KV value=off",
			changed + "from=observe to=enforce variable=HEALTH_DB_MODE value=enforce",
			changed + "from=enforce to=observe variable=HEALTH_DB_MODE value=",
			changed + "from=observe to=enforce variable=KV value=on",
		}, r.log.with(changed))
	})
}

func TestOverrideIsAllOrNothing(t *testing.T) {
	r := newRig(t, health.Config{}, health.Check{Name: "a", Checker: new(health.Gate)}, health.Check{Name: "absent", Mode: health.Off},
		health.Check{Name: "b", Checker: passing(), Flag: "KV"}, health.Check{Name: "c", Checker: passing(), Flag: "KV"})
	r.Start()
	r.override(vars{"HEALTH_A_GRACE": "7"})
	assert.EqualError(t, r.Override(vars{"HEALTH_A_MODE": "off", "HEALTH_ABSENT_MODE": "observe", "KV": "2", "HEALTH_MAINTENANCE": "soon"}),
		`HEALTH_MAINTENANCE="soon": want true/false, 1/0, on/off, yes/no or enabled/disabled; `+
			`HEALTH_ABSENT_MODE: check "absent" cannot be switched on: Checker is nil; `+
			`KV="2": want true/false, 1/0, on/off, yes/no or enabled/disabled`)
	assert.Equal(t, health.Enforce, r.result("a").Mode)
	assert.Equal(t, 7*time.Second, r.result("a").Grace)

	require.Error(t, r.Override(vars{"HEALTH_MAINTENANCE": "on", "HEALTH_LATE_MODE": "off", "KV": "2"}))
	assert.False(t, r.IsInMaintenance())
	require.NoError(t, r.Register(health.Check{Name: "late", Checker: passing()}))
	assert.Equal(t, health.Enforce, r.result("late").Mode, "a refused layer is not kept for later checks")
	r.Close()
	assert.ErrorIs(t, r.Override(nil), health.ErrClosed)
}

func TestTheLayerCoversLaterChecksAndWarnsOfStrays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "db", Checker: passing(), Flag: "DB_READINESS"})
		layer := vars{"HEALTH_LATE_MODE": "observe", "DB_READYNESS": "on", "HEALTH_MAINTENANZE": "on", "health.yaml": "a: b", "PORT": "80"}
		r.override(layer)
		r.override(layer)
		assert.Equal(t, []string{
			"WARN health flag is unset, but a variable of a similar name is set flag=DB_READINESS variable=DB_READYNESS",
			"WARN health variable matches no check registered so far variable=HEALTH_LATE_MODE nearest=HEALTH_DB_MODE",
			"WARN health variable matches no check registered so far variable=HEALTH_MAINTENANZE nearest=HEALTH_MAINTENANCE",
		}, r.log.with("WARN"))

		layer["HEALTH_LATE_MODE"] = "off" // the registry has a copy
		require.NoError(t, r.Register(health.Check{Name: "late", Checker: new(health.Gate)}))
		assert.Equal(t, health.Observe, r.result("late").Mode)
		r.override(nil)
		assert.False(t, r.IsReady())
	})
}

func TestANewGraceMovesTheWindowAndUndoesNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := started(t, health.Check{Name: "db", Checker: db, Grace: 30 * time.Second, Interval: time.Hour})
		outage := func() {
			db.Fail(errDown)
			r.refresh()
			elapse(20 * time.Second)
		}
		outage()
		r.override(vars{"HEALTH_DB_GRACE": "1m"})
		assert.Equal(t, 40*time.Second, time.Until(r.result("db").GraceEnds))
		db.Pass()
		r.override(vars{"HEALTH_DB_GRACE": "0"})
		synctest.Wait()
		assert.Empty(t, r.log.with("check failed"), "old evidence ends no window")

		r.override(nil)
		outage()
		r.override(vars{"HEALTH_DB_GRACE": "10"})
		synctest.Wait()
		assert.False(t, r.IsReady())
		r.override(vars{"HEALTH_DB_GRACE": "1h"})
		elapse(time.Minute)
		assert.False(t, r.IsReady())
	})
}

func TestANewIntervalCountsFromTheLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := started(t, health.Check{Name: "db", Checker: db})
		r.override(vars{"HEALTH_DB_INTERVAL": "1h"})
		elapse(8 * time.Minute)
		r.override(vars{"HEALTH_DB_INTERVAL": "10m"})
		elapse(time.Minute - 1)
		assert.Equal(t, 1, db.Calls())
		elapse(time.Minute + 1)
		assert.Equal(t, 2, db.Calls())
		elapse(time.Minute)
		r.override(vars{"HEALTH_DB_INTERVAL": "30"})
		synctest.Wait()
		assert.Equal(t, 3, db.Calls(), "it was overdue")
	})
}

func TestANewTimeoutLeavesTheRunningAttemptAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "db", Checker: takes(2 * time.Second)})
		r.override(vars{"HEALTH_DB_TIMEOUT": "1s"})
		elapse(2 * time.Second)
		assert.True(t, r.IsReady())
		r.refresh()
		assert.EqualError(t, r.Err(0), "db: timed out after 1s")
	})
}

func TestACheckBackFromOffHoldsNothingUntilItHasRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := failing(errDown)
		r := started(t, health.Check{Name: "db", Checker: db})
		r.override(vars{"HEALTH_DB_MODE": "off"})
		elapse(time.Hour)
		assert.Equal(t, 1, db.Calls())
		assert.Equal(t, health.Pass, r.Report(0).Status)
		assert.Equal(t, "[+]db off: never runs\nreadyz check passed\n", r.body("/readyz?verbose"))

		db.Hang()
		r.override(nil)
		elapse(3*time.Second - 1)
		assert.Equal(t, all, r.verdicts())
		assert.Contains(t, r.body("/readyz?verbose"), "[+]db warn: back from off")
		elapse(1)
		assert.ErrorIs(t, r.Err(0), health.ErrTimeout)

		db.Pass()
		r.refresh()
		r.override(vars{"HEALTH_DB_MODE": "off"})
		assert.Equal(t, 503, r.code("/readyz/db"), "its last pass is not renewed")
	})
}

func TestBeforeStartTheLayerActsLikeTheEnvironment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, health.Config{}, health.Check{Name: "boot", Checker: hanging(), Mode: health.Off, Probes: health.Startup})
		r.override(vars{"HEALTH_BOOT_MODE": "enforce"})
		assert.Equal(t, health.Liveness, r.start().verdicts())
	})
}

func TestMaintenanceTakesAReplicaOutAndPutsItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := newRig(t, health.Config{Env: vars{"HEALTH_MAINTENANCE": "on"}}, health.Check{Name: "db", Checker: db}).start()
		group, err := r.Group("none")
		require.NoError(t, err)
		assert.Equal(t, all, r.verdicts())
		assert.Len(t, r.log.with("has no effect in the environment"), 1)

		r.override(vars{"HEALTH_MAINTENANCE": "true\n"})
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
		assert.True(t, r.IsInMaintenance() && !r.IsDraining() && !groupVerdict(t, group))
		assert.ErrorIs(t, r.Err(0), health.ErrMaintenance)
		assert.ErrorIs(t, group.Err(), health.ErrMaintenance)
		assert.Equal(t, "[-]life cycle failed: registry in maintenance\n[+]db excluded: ok\nreadyz check failed\n", r.body("/readyz?exclude=db"))

		time.AfterFunc(time.Minute, func() { assert.NoError(t, r.Override(nil)) })
		require.NoError(t, r.WaitReady(t.Context()))
		assert.True(t, groupVerdict(t, group))
		assert.Greater(t, db.Calls(), 10, "checks go on")
		assert.Len(t, r.log.with("INFO health maintenance"), 2)
		assert.Empty(t, r.log.with("ERROR"))
	})
}

func TestValidateMayCallTheRegistryDuringOverrideAndRegister(t *testing.T) {
	r := newRig(t, health.Config{})
	once := sync.OnceValue(func() error { return r.Override(vars{"HEALTH_A_MODE": "observe"}) })
	require.NoError(t, r.Register(health.Check{Name: "a", Checker: misconfigured{passing(), once}}))
	assert.Equal(t, health.Observe, r.result("a").Mode, "an Override that overtakes Register still covers it")

	adds := func() error { return r.Register(health.Check{Name: "c", Checker: passing()}) }
	require.NoError(t, r.Register(health.Check{Name: "b", Mode: health.Off, Checker: misconfigured{passing(), adds}}))
	r.override(vars{"HEALTH_B_MODE": "on", "HEALTH_C_MODE": "off"})
	assert.Equal(t, "enforce off", fmt.Sprint(r.result("b").Mode, r.result("c").Mode))
}

func TestALivenessCheckBackFromOffIsJudgedAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, loop := passing(), health.NewHeartbeat(time.Minute)
		r := started(t, health.Check{Name: "db", Checker: db, Probes: health.Liveness, Grace: 30 * time.Second, SuccessThreshold: 3},
			health.Check{Name: "loop", Checker: loop, Probes: health.Liveness})
		db.Fail(errDown)
		elapse(time.Hour)
		r.override(vars{"HEALTH_DB_MODE": "off", "HEALTH_LOOP_MODE": "off"})
		elapse(time.Hour)
		r.override(nil)
		elapse(30*time.Second - 1)
		assert.True(t, r.IsLive())
		elapse(1)
		assert.False(t, r.IsLive())
	})
}

func TestTheLogSaysWhyWhenAFailingCheckIsEnforced(t *testing.T) {
	for _, from := range []string{"observe", "off"} {
		synctest.Test(t, func(t *testing.T) {
			r := started(t, health.Check{Name: "db", Checker: failing(errDown), Mode: health.Observe})
			r.override(vars{"HEALTH_DB_MODE": from})
			r.override(vars{"HEALTH_DB_MODE": "enforce"})
			assert.Len(t, r.log.with("check=db status=fail mode=enforce ready=false live=true grace_left=0s error=down"), 1, from)
		})
	}
}
