package health_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestMarks(t *testing.T) {
	degraded, excused, fatal := health.Degraded(errDown), health.Excused(errDown), health.NoGrace(errDown)
	for name, tc := range map[string]struct {
		err                        error
		degraded, excused, noGrace bool
	}{
		"nil":                  {nil, false, false, false},
		"plain":                {errDown, false, false, false},
		"wrapped":              {fmt.Errorf("a: %w", degraded), true, false, false},
		"wrapped excused":      {health.RetryAfter(health.WithReason(excused, "a"), time.Hour), true, true, false},
		"wrapped fatal":        {fmt.Errorf("a: %w", fatal), false, false, true},
		"outer degraded wins":  {health.Degraded(fatal), true, false, false},
		"outer excused wins":   {health.Excused(fatal), true, true, false},
		"outer fatal wins":     {health.NoGrace(degraded), false, false, true},
		"all degraded":         {errors.Join(degraded, degraded), true, false, false},
		"degraded and excused": {errors.Join(degraded, excused), true, true, false},
		"excused and plain":    {errors.Join(excused, errDown), false, false, false},
		"one plain":            {errors.Join(degraded, errDown), false, false, false},
		"one fatal":            {errors.Join(degraded, errDown, fatal), false, false, true},
		"multierror degraded":  {multierror.Append(degraded, degraded), true, false, false},
		"multierror mixed":     {fmt.Errorf("a: %w", multierror.Append(degraded, errDown)), false, false, false},
		"multierror empty":     {new(multierror.Error), false, false, false},
	} {
		assert.Equal(t, []bool{tc.degraded, tc.excused, tc.noGrace}, []bool{health.IsDegraded(tc.err), health.IsExcused(tc.err), health.OutcomeOf(tc.err) == health.OutcomeNoGrace}, name)
	}
	for _, err := range []error{health.Degraded(nil), health.Excused(nil), health.NoGrace(nil), health.WithReason(nil, "a"), health.RetryAfter(nil, time.Hour)} {
		assert.NoError(t, err)
	}
	assert.ErrorIs(t, degraded, errDown)
	assert.EqualError(t, fatal, "down")
}

func TestWhichReasonCounts(t *testing.T) {
	a, b := health.WithReason(errDown, "a"), health.WithReason(errDown, "b")
	for want, errs := range map[string][]error{
		"":                              {nil, errDown, errors.Join(health.Degraded(a), errDown)},
		"a":                             {a, fmt.Errorf("x: %w", health.Excused(a)), health.WithReason(b, "a"), health.WithReason(a, ""), errors.Join(errDown, a, b), errors.Join(b, health.NoGrace(a))},
		"timed out":                     {fmt.Errorf("x: %w", context.DeadlineExceeded), health.ErrTimeout},
		`x\n[+]y`:                       {health.WithReason(errDown, "x\n[+]y")},
		strings.Repeat("x", 61) + "...": {health.WithReason(errDown, strings.Repeat("x", 1<<20))},
	} {
		for i, err := range errs {
			assert.Equal(t, want, health.ReasonOf(err), i)
		}
	}
}

func TestAReasonStandsWhereTheErrorIsWithheld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret, crash := errors.New("hunter2"), passing()
		crash.Panic("hunter2")
		r := started(t, health.Check{Name: "db", Checker: failing(health.WithReason(secret, "credentials refused"))},
			health.Check{Name: "gate", Checker: new(health.Gate)}, health.Check{Name: "hangs", Checker: hanging()},
			health.Check{Name: "loop", Checker: health.NewHeartbeat(time.Second)}, health.Check{Name: "panics", Checker: crash},
			health.Check{Name: "plain", Checker: failing(secret)})
		elapse(time.Minute)
		assert.Equal(t, `[-]db failed: credentials refused
[-]gate failed: gate is shut
[-]hangs failed: timed out
[-]loop failed: no beat
[-]panics failed: panicked
[-]plain failed: reason withheld
readyz check failed
`, r.body("/readyz"))
		assert.Contains(t, r.body("/readyz/db?history"), "pending -> fail: credentials refused\n")
		assert.Contains(t, r.body("/readyz/db?format=json"), `"output":"credentials refused"`)
	})
}

func TestACheckHasBoundedlyManyReasonsAndWatchersHearOfEach(t *testing.T) {
	var gate health.Gate
	gate.Open()
	r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: &gate})
	r.Start()
	events, seen := r.Watch(t.Context()), map[string]bool{}
	for i := range 100 {
		gate.Shut(health.WithReason(errDown, fmt.Sprint("port ", i)))
		seen[(<-events).Changed[0].Reason] = true
	}
	assert.Len(t, seen, 33)
	assert.Equal(t, "other", r.result("db").Reason)
	gate.Shut(health.WithReason(errDown, "port 0"))
	assert.Equal(t, "port 0", r.result("db").Reason)
}

func TestAnExcusedFailureTakesNobodyOutAndIsNoPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := failing(health.Excused(health.WithReason(errDown, "unreachable")))
		r := started(t, health.Check{Name: "cache", Checker: cache, Probes: all, Grace: time.Minute})
		elapse(time.Hour)
		assert.Equal(t, all, r.verdicts())
		res := r.result("cache")
		assert.True(t, res.Status == health.Warn && !res.Up() && res.LastPass.IsZero() && res.Failures == res.Attempts, "%+v", res)
		assert.Equal(t, "[+]cache warn: failing, but excused: unreachable\nreadyz check passed\n", r.body("/readyz?verbose"))

		cache.Fail(health.Degraded(errDown))
		r.refresh()
		assert.True(t, r.result("cache").Up())
		assert.Len(t, r.log.with("WARN health check failing, but excused"), 1)
		assert.Len(t, r.log.with("WARN health check degraded check=cache status=warn mode=enforce ready=true live=true outage=1h0m0s"), 1)

		cache.Fail(errDown)
		r.refresh()
		assert.True(t, r.IsReady() && !r.result("cache").Up(), "within grace")
	})
}

func TestRetryAfterSparesADependency(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want time.Duration
	}{
		"a failure":      {health.RetryAfter(errDown, time.Minute), time.Minute},
		"excused":        {health.Excused(health.RetryAfter(errDown, time.Minute)), time.Minute},
		"the longest":    {errors.Join(health.RetryAfter(errDown, time.Second), health.RetryAfter(errDown, time.Minute)), time.Minute},
		"the outermost":  {health.RetryAfter(health.RetryAfter(errDown, time.Hour), time.Minute), time.Minute},
		"without an end": {health.RetryAfter(errDown, 1000*time.Hour), 5 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			db := failing(tc.err)
			r := started(t, health.Check{Name: "db", Checker: db})
			r.Pause()
			r.Resume()
			r.override(vars{"HEALTH_DB_INTERVAL": "1s"})
			elapse(tc.want - 1)
			assert.Equal(t, 1, db.Calls(), name)
			elapse(1)
			assert.Equal(t, 2, db.Calls(), name)
			r.refresh()
			assert.Equal(t, 3, db.Calls(), name)
		})
	}
}

func TestRetryAfterMovesNeitherBoundOfTheWindow(t *testing.T) {
	for _, heals := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			db := failing(health.Degraded(health.RetryAfter(errDown, time.Hour)))
			r := started(t, health.Check{Name: "db", Checker: db, Grace: 30 * time.Second})
			db.Fail(health.RetryAfter(errDown, time.Hour))
			elapse(29 * time.Second)
			if require.True(t, r.IsReady()); heals {
				db.Pass()
			}
			elapse(6 * time.Second)
			assert.Equal(t, heals, r.IsReady())
			assert.Equal(t, 3, db.Calls())
		})
	}
}

func TestWhatIsNotThereYetIsPendingAndNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := failing(health.NotYet(health.WithReason(errDown, "loading")))
		r := started(t, health.Check{Name: "model", Checker: model, Probes: health.Readiness | health.Liveness})
		elapse(time.Minute)
		assert.Equal(t, health.Liveness|health.Startup, r.verdicts())
		assert.Equal(t, "[-]model failed: loading\nreadyz check failed\n", r.body("/readyz"))
		assert.Equal(t, "[+]model pending: loading\nlivez check passed\n", r.body("/livez?verbose"))
		assert.EqualError(t, r.Err(0), "model: has not passed yet: down")
		assert.Zero(t, r.result("model").Failures)
		model.Pass()
		r.refresh()
		assert.Len(t, r.log.with("INFO"), 2)
		assert.Len(t, r.log.with(""), 2)
		assert.Len(t, r.log.with("pending_for=1m0s"), 1)
		assert.NoError(t, health.NotYet(nil))
	})
}

func TestAnOutcomeIsReadAndMarkedAlike(t *testing.T) {
	for _, tc := range []struct {
		err          error
		name         string
		works, fails bool
	}{
		{nil, "passed", true, false},
		{health.Degraded(errDown), "degraded", true, false},
		{health.Excused(errDown), "excused", false, false},
		{health.NotYet(errDown), "not yet", false, false},
		{errDown, "failed", false, true},
		{health.NoGrace(errDown), "no grace", false, true},
	} {
		got := health.OutcomeOf(tc.err)
		assert.Equal(t, tc.name, got.String())
		assert.Equal(t, []bool{tc.works, tc.fails}, []bool{got.Works(), got.Fails()}, tc.name)
		assert.Equal(t, got, health.OutcomeOf(got.Mark(health.Excused(errDown))), tc.name)
	}
	assert.Equal(t, time.Minute, health.RetryAfterOf(fmt.Errorf("login: %w", health.RetryAfter(errDown, time.Minute))))
}
