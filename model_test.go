package health_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

// This file states the manual's promises in terms of what was done to a registry,
// and of what a user can see. It does not work out what each status must be, and
// so shares no rule with the code: it says what must never be, and what must be in
// the end.

func serves(res health.Result) bool { return res.Status == health.Pass || res.Status == health.Warn }

// recovery is ample for the attempt under way, and for the passes in a row.
const recovery = modelTimeout + 4*(modelInterval+100*time.Millisecond)

// outlasts is the running time after which an outage must have failed a check. Gaps
// can stretch each of the two attempts that it takes: the first, and the deciding one.
func (s *subject) outlasts() time.Duration { return modelInterval + s.Grace + 2*(3*modelTimeout) }

// observe reads a check, and notes what that shows of its attempts.
func (w *world) observe(s *subject) (before, now health.Result) {
	before, s.last = s.last, w.result(s.Name)
	now = s.last
	passed := now.Attempts-now.Failures > before.Attempts-before.Failures || health.IsExcused(now.Err) && now.Attempts > before.Attempts
	if s.does == isExcused && now.Attempts > before.Attempts && serves(now) && now.GraceEnds.IsZero() {
		passed = true
	}
	s.hasPassed = s.hasPassed || passed && now.Attempts > s.owesSince
	s.fresh = s.fresh && now.Attempts == s.idleSince
	return before, now
}

func (w *world) keepsPromisesOfADependency(s *subject, before, now health.Result) {
	t := w.t
	if !s.troubled {
		require.True(t, now.Status != health.Fail && now.GraceEnds.IsZero(), "%s works, so no gap may make it fail", s.Name)
	}
	if serves(before) && now.Status == health.Fail && s.Probes != health.Startup { // whose one pass is void after a pause
		require.True(t, s.fatal || s.trouble.most >= s.grace, "%s failed after an outage of %v, shorter than its grace", s.Name, s.trouble.most)
	}
	if !s.hasPassed && before.Attempts == 0 && s.does.bad() && s.troubled && now.LastPass.IsZero() {
		require.False(t, serves(now) && !health.IsExcused(now.Err), "%s serves without having passed", s.Name)
	}
	switch {
	case s.does.bad() && s.steady.least > s.outlasts():
		require.Equal(t, health.Fail, now.Status, "%s has been down for %v", s.Name, s.steady.least)
	case !s.does.bad() && s.steady.least > recovery:
		require.Equal(t, []health.Status{health.Pass, health.Warn, health.Warn}[s.does], now.Status, "%s has been well for %v", s.Name, s.steady.least)
		require.Equal(t, s.does != isExcused && s.Mode != health.Off, now.Up(), s.Name)
		s.troubled, s.fatal = false, false
	}

	s.calls = slices.DeleteFunc(s.calls, func(ctx context.Context) bool { return ctx.Err() != nil })
	require.LessOrEqual(t, len(s.calls), 1, "%s has one attempt at a time", s.Name)
	require.True(t, w.runs(s) || len(s.calls) == 0, "the call of %s ends with its attempt", s.Name)
}

// If startup has just ended, an attempt may have come before that, when all the silence still counted.
func (w *world) keepsPromisesOfAHeartbeat(s *subject, before, now health.Result, justStarted bool) {
	// Each check has its own view of the silence, whatever is done to another.
	silence := s.loop.silence
	if s.Probes&health.Liveness != 0 && w.started && !justStarted {
		silence = span{min(silence.least, s.judged.least), min(silence.most, s.judged.most)}
	}
	if now.Failures > before.Failures && !s.loop.aborted && now.Err != nil {
		require.Greater(w.t, silence.most, modelSilence, "%s failed an attempt too soon", s.Name)
	}
	if w.runs(s) && min(silence.least-modelSilence, s.steady.least, s.judged.least-modelSilence) > 2*modelInterval+s.Grace {
		require.Equal(w.t, health.Fail, now.Status, "%s has been silent for %v", s.Name, silence.least)
	}
}

// keepsItsVerdicts holds the table of verdicts in the manual.
func (w *world) keepsItsVerdicts() {
	var starting, unready, failing, mustDie, mayDie bool
	clearsGroup := 0
	for _, s := range w.subjects {
		counts := s.Mode == health.Enforce && !s.fresh
		if s.Name != "c" && (!counts || serves(s.last)) {
			clearsGroup++
		}
		if !counts || s.GroupOnly {
			continue
		}
		starting = starting || s.Probes&health.Startup != 0 && !s.hasPassed
		unready = unready || s.Probes&health.Readiness != 0 && !serves(s.last)
		failing = failing || s.Probes&health.Liveness != 0 && s.last.Status == health.Fail
		if s.Probes&health.Liveness != 0 && s.loop != nil && s.loop.aborted && !s.loop.forgiven {
			// Through a wrapper it takes an attempt.
			mayDie, mustDie = true, mustDie || !s.wrapped || s.last.Reason == "the loop has ended"
		}
	}
	got, leaving := w.verdicts(), w.draining || w.closed
	require.Equal(w.t, w.started, got&health.Startup != 0, "started")
	require.False(w.t, !w.started && w.begun && !w.closed && !starting, "startup should be over")

	live := got&health.Liveness != 0
	overdue := leaving && time.Since(w.leftAt) > 5*time.Minute
	if mustDie || overdue || failing && w.started && !leaving {
		require.False(w.t, live, "live")
	} else if !mayDie {
		require.True(w.t, live, "live")
	}
	fit := w.started && live && !leaving && !w.maintenance && !starting
	require.Equal(w.t, fit && !unready, got&health.Readiness != 0, "ready")
	if group, err := w.Group("ab", "a", "b"); err == nil {
		require.Equal(w.t, fit && clearsGroup == 2, groupVerdict(w.t, group), "group")
	}
}

func (w *world) keepsItsPromises() {
	w.IsLive() // a closed registry hears of an Abort when it is asked
	justStarted := !w.started && w.IsStarted()
	if justStarted {
		w.started = true
		for _, s := range w.subjects {
			s.judged, s.steady = span{0, modelTick}, span{} // it ended within the last tick
		}
		defer func() {
			for _, s := range w.subjects {
				require.False(w.t, s.Mode == health.Enforce && s.Probes&health.Startup != 0 && !s.hasPassed, "startup ended without %s", s.Name)
			}
		}()
	}
	for _, s := range w.all() {
		before, now := w.observe(s)
		require.Equal(w.t, []any{s.Mode, s.Grace}, []any{now.Mode, now.Grace}) // any: two types
		if s.loop != nil {
			w.keepsPromisesOfAHeartbeat(s, before, now, justStarted)
		} else {
			w.keepsPromisesOfADependency(s, before, now)
		}
		if past := w.History(s.Name); len(past) > 0 || now.Status != health.Pending {
			require.Equal(w.t, health.Transition{Time: now.Since, To: now.Status}, health.Transition{Time: past[len(past)-1].Time, To: past[len(past)-1].To})
		}
	}
	w.keepsItsVerdicts()
}

// A follower reads a watch only now and then, and must arrive at the same state.
type follower struct {
	events   <-chan health.Event
	last     health.Event
	statuses map[string]health.Status
}

func (f *follower) catchUp(w *world) {
	if len(f.events) > 0 {
		f.last = <-f.events
		for _, res := range f.last.Changed {
			f.statuses[res.Name] = res.Status
		}
		for _, name := range f.last.Removed {
			require.Contains(w.t, f.statuses, name)
			delete(f.statuses, name)
		}
	}
	want := map[string]health.Status{}
	for name, s := range w.subjects {
		want[name] = s.last.Status
	}
	require.Equal(w.t, want, f.statuses)
	require.Equal(w.t, []bool{w.IsReady(), w.IsLive(), w.IsStarted()}, []bool{f.last.Ready, f.last.Live, f.last.Started})
}

func TestThePromisesHoldWhateverIsDone(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	for seed := range uint64(120) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed)
			w.mu.Lock()
			defer w.mu.Unlock()
			defer w.outside(func() { w.Close(); time.Sleep(time.Second) })
			f := follower{events: w.Watch(t.Context()), statuses: map[string]health.Status{}}
			for range 100 {
				if w.step(w.keepsItsPromises); !w.closed && w.rng.IntN(3) == 0 {
					f.catchUp(w)
				}
			}

			w.outside(func() { w.Close(); time.Sleep(time.Second) })
			require.Equal(t, w.begins, w.ends, "the hook hears the end of every attempt")
			for name := range w.subjects {
				require.True(t, w.begins == 0 || w.results[name] == w.result(name).Attempts, "the hook hears every result of %s", name)
			}
		})
	}
}
