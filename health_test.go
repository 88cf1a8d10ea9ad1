package health_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

type misconfigured struct {
	health.Checker
	validate func() error
}

func (m misconfigured) Validate() error { return m.validate() }

func TestRegisterListsEveryProblemAndAddsNothing(t *testing.T) {
	ok := passing()
	r := newRig(t, health.Config{Env: map[string]string{"HEALTH_VAR_GRACE": "soon"}}, health.Check{Name: "old", Checker: ok})
	cases := []struct {
		check health.Check
		want  string
	}{
		{health.Check{Name: "old", Checker: ok}, "duplicate name"},
		{health.Check{Name: "good", Checker: ok}, "duplicate name"},
		{health.Check{Checker: ok}, "Name must be"},
		{health.Check{Name: "a b\n", Checker: ok}, `check "a b\n": Name must be`},
		{health.Check{Name: "..", Checker: ok}, "Name must be"},
		{health.Check{Name: "é", Checker: ok}, "Name must be"},
		{health.Check{Name: strings.Repeat("x", 129), Checker: ok}, "Name must be"},
		{health.Check{Name: "nil"}, "Checker is nil"},
		{health.Check{Name: "nilfunc", Checker: health.CheckerFunc(nil)}, "Checker is nil"},
		{health.Check{Name: "nilgate", Checker: (*health.Gate)(nil)}, "Checker is nil"},
		{health.Check{Name: "invalid", Checker: misconfigured{ok, func() error { return errDown }}}, `"invalid": down`},
		{health.Check{Name: "panics", Checker: misconfigured{ok, func() error { panic("oops") }}}, "in Validate: oops"},
		{health.Check{Name: "g", Checker: ok, Grace: -1}, "Grace is negative"},
		{health.Check{Name: "i", Checker: ok, Interval: -1}, ": Interval is negative"},
		{health.Check{Name: "t", Checker: ok, Timeout: -1}, "Timeout is negative"},
		{health.Check{Name: "r", Checker: ok, RetryInterval: -1}, "RetryInterval is negative"},
		{health.Check{Name: "s", Checker: ok, SuccessThreshold: -1}, "SuccessThreshold is negative"},
		{health.Check{Name: "m", Checker: ok, Mode: 9}, "Mode(9)"},
		{health.Check{Name: "p", Checker: ok, Probes: 8}, "Probe(8)"},
		{health.Check{Name: "f", Checker: ok, Flag: "A=1"}, `Flag "A=1"`},
		{health.Check{Name: "var", Checker: ok}, `HEALTH_VAR_GRACE="soon"`},
	}
	checks := []health.Check{{Name: "good", Checker: ok}}
	for _, tc := range cases {
		checks = append(checks, tc.check)
	}

	var all *multierror.Error
	require.ErrorAs(t, r.Register(checks...), &all)
	require.Len(t, all.Errors, len(cases))
	for i, tc := range cases {
		assert.ErrorContains(t, all.Errors[i], tc.want)
	}
	assert.ErrorIs(t, all, errDown)
	assert.Equal(t, []string{"old"}, names(r.Report(health.Readiness).Checks))
	assert.NoError(t, r.Register(checks[0], health.Check{Name: strings.Repeat("x", 128), Checker: ok}))
	assert.Error(t, r.Register(health.Check{Name: "old", Checker: ok}))
}

func TestRegisterListsEveryProblemOfOneCheck(t *testing.T) {
	r := newRig(t, health.Config{Env: vars{"KV": "maybe"}}, health.Check{Name: "db", Checker: passing()})
	err := r.Register(health.Check{Name: "db", Grace: -1, Timeout: -1, Flag: "KV"})
	for _, want := range []string{"Checker is nil", "Grace is negative", "Timeout is negative", `KV="maybe"`, "duplicate name"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestChecksComeAndGoAfterStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t)
		require.True(t, r.IsReady(), "started, and without checks")
		idle := goroutines()

		db := hanging()
		require.NoError(t, r.Register(health.Check{Name: "db", Checker: db}))
		assert.False(t, r.IsReady())
		synctest.Wait()
		assert.True(t, r.Unregister("db"))
		assert.True(t, r.IsReady())
		assert.False(t, r.Unregister("db"))
		assert.Equal(t, idle, goroutines(), "its attempt is cancelled")

		require.NoError(t, r.Register(health.Check{Name: "db", Checker: passing()}))
		elapse(time.Minute)
		assert.True(t, r.IsReady())
		assert.Equal(t, 1, db.Calls())
	})
}

func TestNothingRunsBeforeStartOrAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, never := passing(), passing()
		r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: db})
		elapse(time.Hour)
		assert.Zero(t, db.Calls())
		assert.ErrorIs(t, r.Refresh(t.Context()), health.ErrNotStarted)

		r.start().start()
		r.Close()
		r.Close()
		elapse(time.Hour)
		assert.Equal(t, 1, db.Calls())
		assert.ErrorIs(t, r.Register(), health.ErrClosed)
		assert.ErrorIs(t, r.Refresh(t.Context()), health.ErrClosed)

		r = newRig(t, health.Config{}, health.Check{Name: "db", Checker: never})
		r.Close()
		assert.False(t, r.start().IsStarted())
		assert.Zero(t, never.Calls())
	})
}

func TestCloseLeavesOnlyStuckCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, start := goroutines(), time.Now()
		r := started(t,
			health.Check{Name: "polite", Checker: hanging()},
			health.Check{Name: "deaf", Checker: deaf(t, hanging())})
		r.Watch(t.Context())
		r.Close()
		assert.Equal(t, before+1, goroutines())
		assert.Zero(t, time.Since(start))
	})
}

func TestClosedWhileFailingIsNeverReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := failing(errDown)
		r := started(t, health.Check{Name: "db", Checker: db}, health.Check{Name: "fine", Checker: passing()})
		r.Close()
		db.Pass()
		r.Unregister("db")
		elapse(time.Minute)
		for _, target := range []string{"/readyz", "/readyz?exclude=db", "/readyz/fine"} {
			assert.Equal(t, 503, r.code(target), target)
		}
		assert.Equal(t, 200, r.code("/livez"))
	})
}

func TestUserCodeMayCallTheRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, health.Config{})
		r.log.hook = func() { r.Report(health.Readiness) }
		checker := health.CheckerFunc(func(context.Context) error {
			r.Unregister("self")
			return r.Register(health.Check{Name: "next", Checker: passing()})
		})
		require.NoError(t, r.Register(health.Check{Name: "self", Checker: misconfigured{checker, func() error { return r.Register() }}}))
		assert.True(t, r.start().IsReady())
		assert.Len(t, r.log.with("check=next"), 1)
	})
}

// A nosyError does something in each of its methods.
type nosyError struct{ do func() }

func (e nosyError) Error() string { e.do(); return "nosy" }
func (e nosyError) Unwrap() error { e.do(); return nil }
func (e nosyError) Is(error) bool { e.do(); return false }
func (e nosyError) As(any) bool   { e.do(); return false }

func TestErrorsAndHooksMayCallTheRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		var gate health.Gate
		look := func() { r.Report(0) }
		nosy, loop, cfg := nosyError{look}, health.NewHeartbeat(time.Hour), showAll
		cfg.Hook = func(ctx context.Context, _ health.Attempt) (context.Context, func(health.Attempt)) {
			look()
			return ctx, func(health.Attempt) { look() }
		}
		r = newRig(t, cfg, health.Check{Name: "gate", Checker: &gate}, health.Check{Name: "loop", Checker: loop},
			health.Check{Name: "returns", Checker: failing(nosy)},
			health.Check{Name: "panics", Checker: health.CheckerFunc(func(context.Context) error { panic(nosy) })})
		r.start()
		gate.Shut(nosy)
		loop.Abort(nosy)
		elapse(20 * time.Second) // the log looks for new causes
		assert.Equal(t, 4, strings.Count(r.Err(0).Error(), "nosy"))
		assert.Equal(t, 4, strings.Count(r.body("/readyz"), "nosy"))
		assert.Contains(t, r.body("/readyz?history&format=json"), "nosy")
	})
}

func TestEverythingAtOnce(t *testing.T) {
	for range 20 {
		r := newRig(t, health.Config{})
		var gate health.Gate
		var wg sync.WaitGroup
		for _, op := range []func(name string){
			func(name string) {
				_ = r.Register(health.Check{Name: name, Checker: passing(), Interval: time.Millisecond})
			},
			func(name string) { _ = r.Register(health.Check{Name: name, Checker: &gate, Grace: time.Millisecond}) },
			func(name string) { r.Unregister(name) },
			func(name string) { r.code("/readyz?verbose"); r.code("/readyz/" + name) },
			func(string) { gate.Open(); gate.Shut(nil) },
			func(string) { r.Pause(); r.Resume() },
			func(string) { r.Start(); _ = r.Refresh(t.Context()) },
			func(string) { <-r.Watch(t.Context()); _ = r.Err(health.Readiness) },
		} {
			wg.Go(func() {
				for i := range 50 {
					op(fmt.Sprint("c", i%7))
					runtime.Gosched()
				}
				r.Close()
			})
		}
		wg.Wait()
		require.ErrorIs(t, r.Err(health.Readiness), health.ErrClosed)
	}
}
