package health_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestOneRecordForEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := passing()
		r := started(t, health.Check{Name: "etcd", Checker: etcd, Grace: 30 * time.Second})
		for _, err := range []error{health.Degraded(errors.New("slow")), errors.New("no\nroute"), nil} {
			etcd.Script(err)
			r.refresh()
			elapse(10 * time.Minute)
			r.code("/readyz")
		}
		assert.Equal(t, []string{
			"INFO health check passing check=etcd status=pass mode=enforce ready=true live=true",
			"WARN health check degraded check=etcd status=warn mode=enforce ready=true live=true error=slow",
			`WARN health check failing, within grace check=etcd status=warn mode=enforce ready=true live=true grace_left=30s error=no\nroute`,
			`ERROR health check failed check=etcd status=fail mode=enforce ready=false live=true grace_left=0s error=no\nroute`,
			"INFO health check passing check=etcd status=pass mode=enforce ready=true live=true outage=10m0s",
		}, r.log.with(""))
	})
}

func TestResumeLogsAStartupCheckThatMustPassAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port := passing()
		r := started(t, health.Check{Name: "port", Checker: port, Probes: health.Startup}, health.Check{Name: "db", Checker: passing()})
		r.Pause()
		port.Hang()
		r.Resume()
		lines := r.log.with("check=port")
		require.Len(t, lines, 2)
		assert.Equal(t, "INFO health check must pass again check=port status=pending mode=enforce ready=false live=true", lines[1])
		assert.Len(t, r.log.with("check=db"), 1, "its status has not changed")
	})
}

func TestABlockedLogHoldsUpNothingAndCountsItsLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := newRig(t, health.Config{}, health.Check{Name: "gate", Checker: &gate})
		unblock := make(chan struct{})
		r.log.hook = func() { <-unblock }
		r.start()
		for i := range 5000 {
			gate.Open()
			require.Equal(t, 200, r.code("/readyz"))
			gate.Shut(fmt.Errorf("flip %d", i))
		}
		start := time.Now()
		r.Close()
		assert.Equal(t, 250*time.Millisecond, time.Since(start))

		close(unblock)
		kept := r.log.with("check=gate")
		for i := 2; i < len(kept); i += 2 {
			require.Contains(t, kept[i], fmt.Sprint("flip ", i/2-1))
		}
		require.Len(t, r.log.with("dropped"), 1)
		assert.Contains(t, r.log.with("dropped")[0], fmt.Sprint("dropped=", 10_001-len(kept)))
	})
}

func TestCloseWaitsForAWorkingLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := newRig(t, health.Config{})
		r.log.hook = func() { time.Sleep(time.Microsecond) }
		for i := range 5000 {
			require.NoError(t, r.Register(health.Check{Name: fmt.Sprint("c", i), Checker: &gate}))
		}
		r.Start()
		gate.Open()
		r.Close()
		assert.Equal(t, 10_000, len(r.log.now("check=")))
	})
}

func TestAPanickingLogHandlerLosesOneRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := newRig(t, health.Config{}, health.Check{Name: "gate", Checker: &gate})
		r.log.hook = func() { r.log.hook = nil; panic("broken") }
		r.Start()
		gate.Open()
		assert.Len(t, r.log.with("check=gate"), 1)
	})
}

func TestTheLogNamesTheFlagThatKeepsACheckObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, health.Check{Name: "db", Checker: failing(errDown), Flag: "DB_READINESS"})
		assert.Len(t, r.log.with("mode=observe ready=true live=true flag=DB_READINESS"), 1)
	})
}

func TestTheLogHoldsThePresentCause(t *testing.T) {
	for _, mark := range []func(error) error{func(err error) error { return err }, health.Degraded} {
		for _, pace := range []time.Duration{time.Second, time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				db := failing(mark(errors.New("refused")))
				r := started(t, health.Check{Name: "db", Checker: db, Interval: pace, RetryInterval: pace})
				for i, after := range []time.Duration{2 * time.Second, 0, 7 * time.Second, time.Hour} {
					elapse(after)
					db.Fail(mark(fmt.Errorf("cause %d", i)))
					r.refresh()
					elapse(time.Minute)
					require.Len(t, r.log.with(fmt.Sprint("error=cause ", i)), 1)
				}
				assert.Len(t, r.log.with("check=db"), 5, "a cause that stays is not repeated")

				for i := range 600 {
					db.Fail(mark(fmt.Errorf("port %d", i)))
					r.refresh()
					elapse(time.Second)
				}
				assert.Len(t, r.log.with("error=port"), 10, "one a minute")
				db.Pass()
				r.refresh()
				assert.Len(t, r.log.with("=1h14m9s"), 1, "how long it lasted")
			})
		}
	}
}

func TestANewCauseIsLoggedThoughTheCheckEndsAtOnce(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"unregister": func(r *rig) { r.Unregister("db") }, "close": (*rig).Close,
		"off": func(r *rig) { r.override(vars{"HEALTH_DB_MODE": "off"}); elapse(time.Minute) }, "pause": func(r *rig) { r.Pause(); elapse(time.Minute) },
	} {
		for _, changes := range []int{1, 3} {
			synctest.Test(t, func(t *testing.T) {
				db := failing(errDown)
				r := started(t, health.Check{Name: "db", Checker: db})
				for i := range changes {
					elapse(2 * time.Second)
					db.Fail(fmt.Errorf("cause %d", i+1))
					r.refresh()
				}
				end(r)
				assert.Len(t, r.log.with(fmt.Sprint("error=cause ", changes)), 1, name)
			})
		}
	}
}
