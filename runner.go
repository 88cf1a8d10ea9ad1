package health

import (
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/usercode"
)

// This file makes attempts. Whenever an entry is woken, advanceLocked looks at
// the clock and does what is due, so waking late, early or twice does no harm.

// runNowLocked makes an attempt due, unless one is under way.
func (r *Registry) runNowLocked(e *entry, now time.Time) {
	if e.source() != nil {
		r.readSourceLocked(e, now)
	} else if !e.attempt.open {
		e.attempt.due = now
		r.rescheduleLocked(e, now)
	}
}

// runningLocked reports whether the entry is to be given attempts.
func (r *Registry) runningLocked(e *entry) bool { return r.activeLocked(e) && !r.clock.paused() }

// activeLocked reports whether it would be, but for a pause.
func (r *Registry) activeLocked(e *entry) bool {
	finished := e.Probes == Startup && !e.standing.awaited
	return r.phase.begun && !e.retired && e.Mode != Off && !finished
}

// advanceLocked does what is due, and returns the call to make, if any.
func (r *Registry) advanceLocked(e *entry, now time.Time) (c call) {
	r.expireLocked(e, now)
	r.lookAtCauseLocked(e, now)
	a := &e.attempt
	if !a.open && !now.Before(a.due) {
		if e.source() != nil {
			r.readSourceLocked(e, now)
			return c
		}
		a.begin(&r.clock, now)
	}
	if a.needsCall(e.MaxCalls) {
		c = call{entry: e, checker: e.Checker, seq: a.seq}
		c.ctx, c.cancel = a.enter(&e.link, e.Timeout)
	}
	r.rescheduleLocked(e, now)
	return c
}

// undecided reports whether a window is open and the attempt that will decide
// it has yet to begin.
func (e *entry) undecided() bool {
	return e.standing.state.InWindow() && e.attempt.countedStart().Before(e.standing.state.Ends)
}

// expireLocked deals with the end of the grace window and with the timeout.
func (r *Registry) expireLocked(e *entry, now time.Time) {
	a, counted := &e.attempt, r.clock.counted(now)
	switch {
	case e.undecided() && !counted.Before(e.standing.state.Ends):
		a.drop(now)
	case a.open && !counted.Before(a.deadline(e.Timeout)):
		r.endAttemptLocked(e, reading{a.timeOut(e.Timeout, now), grace.Failed}, now)
	}
}

func (r *Registry) endAttemptLocked(e *entry, got reading, now time.Time) {
	a, before := &e.attempt, e.standing.summary()
	a.open, a.spent = false, 0
	if a.early && !got.outcome.OK() {
		a.due = now
		return
	}
	e.standing.record(got, e.policy(), a, &r.clock, now)
	r.changedLocked(e, before, now)
	a.due = r.schedule.after(now, e.pause(e.standing.summary(), now.Sub(a.waitingSince)))
	if r.refreshes.settle(e, a.seq) {
		a.due = now
	}
}

// rescheduleLocked sets when the entry is next woken.
func (r *Registry) rescheduleLocked(e *entry, now time.Time) {
	if !r.runningLocked(e) {
		r.haltLocked(e, now)
		return
	}
	a := &e.attempt
	next := a.due
	by := func(t time.Time) {
		if t.Before(next) {
			next = t
		}
	}
	if a.open && !a.needsCall(e.MaxCalls) {
		next = r.clock.real(a.deadline(e.Timeout), now)
		by(r.schedule.pulse(now, e.Timeout))
	}
	if e.undecided() {
		by(r.clock.real(e.standing.state.Ends, now))
		by(r.schedule.pulse(now, e.Grace))
	}
	if e.silenceLimit > 0 {
		by(r.schedule.pulse(now, e.silenceLimit))
	}
	if e.standing.err != nil {
		by(e.journal.nextLook)
	}
	r.schedule.queue.Set(&e.slot, e, next)
}

// haltLocked ends the entry's attempt, and takes it out of the schedule.
func (r *Registry) haltLocked(e *entry, now time.Time) {
	e.attempt.interrupt(&r.clock, now)
	r.schedule.queue.Remove(&e.slot)
	r.refreshes.settle(e, e.attempt.seq+1)
}

// retireLocked halts the entry for good.
func (r *Registry) retireLocked(e *entry, now time.Time) {
	e.retired = true
	r.haltLocked(e, now)
	if gate, ok := e.source().(*Gate); ok {
		gate.unsubscribe(&e.link)
	}
}

// invoke makes a call on a worker, and reports whether the worker can go on.
func (r *Registry) invoke(c call) (returned bool) {
	usercode.Call(c.ctx, c.checker, func(err error, crash *usercode.Crash) {
		got := reading{err, grace.Failed}
		if returned = crash == nil; returned {
			got.outcome = outcomeOf(err)
			if got.outcome == grace.Degraded && usercode.Late(c.ctx) != nil {
				got = reading{usercode.ErrLate, grace.Failed}
			}
			r.schedule.free.Add(1)
		}
		r.locked(func(now time.Time) { r.finishLocked(c, got, crash, now) })
	})
	return returned
}

// finishLocked records a call's result unless its attempt is over. An attempt
// that was waiting for the call is still due, and goes ahead next.
func (r *Registry) finishLocked(c call, got reading, crash *usercode.Crash, now time.Time) {
	e, a := c.entry, &c.entry.attempt
	a.leave(c)
	if a.open {
		r.expireLocked(e, now)
	}
	switch {
	case !a.open || a.seq != c.seq:
	case !got.outcome.OK() && a.behind != r.clock.behind(now):
		// The process was frozen meanwhile, and the checker's own deadlines ran on.
		a.interrupt(&r.clock, now)
	default:
		r.endAttemptLocked(e, got, now)
	}
	if crash != nil {
		r.logCrashLocked(e, got.err, crash.Stack)
	}
	r.rescheduleLocked(e, now)
}
