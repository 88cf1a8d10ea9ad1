package health

import (
	"log/slog"
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/usercode"
)

// This file makes attempts. Whenever an entry is woken, advanceLocked looks at
// the clock and does what is due, so waking late, early or twice does no harm.

// runNowLocked makes an attempt due for each entry that has none under way.
func (r *Registry) runNowLocked(entries []*entry, now time.Time) {
	for _, e := range entries {
		if e.source() != nil {
			r.readSourceLocked(e, now)
		} else if !e.attempt.open {
			e.attempt.due = now
			r.rescheduleLocked(e)
		}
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
	a := &e.attempt
	if !a.open && !now.Before(a.due) {
		if e.source() != nil {
			r.readSourceLocked(e, now)
			return c
		}
		a.begin(now)
	}
	if a.needsCall() {
		c = call{e, e.Checker, a.enter(e.Timeout), a.seq}
	}
	r.rescheduleLocked(e)
	return c
}

// undecided reports whether a window is open and the attempt that will decide
// it has yet to begin.
func (e *entry) undecided() bool {
	return e.standing.state.InWindow() && e.attempt.began.Before(e.standing.state.Ends)
}

// expireLocked deals with the end of the grace window and with the timeout.
func (r *Registry) expireLocked(e *entry, now time.Time) {
	switch a := &e.attempt; {
	case e.undecided() && !now.Before(e.standing.state.Ends):
		a.drop()
		a.due = now
	case a.open && !now.Before(a.began.Add(e.Timeout)):
		// The call's context ends by itself, with DeadlineExceeded.
		r.endAttemptLocked(e, reading{timeoutError{e.Timeout, a.called != a.seq}, grace.Failed}, now)
	}
}

func (r *Registry) endAttemptLocked(e *entry, got reading, now time.Time) {
	a, before := &e.attempt, e.standing.summary()
	a.open = false
	e.standing.record(got, e.policy(), &r.clock, a.began, now)
	r.changedLocked(e, before)
	a.due = r.schedule.after(now, e.pause(e.standing.summary(), now.Sub(a.waitingSince)))
	if r.refreshes.settle(e, a.seq) {
		a.due = now
	}
}

// rescheduleLocked sets when the entry is next woken.
func (r *Registry) rescheduleLocked(e *entry) {
	if !r.runningLocked(e) {
		r.haltLocked(e)
		return
	}
	a := &e.attempt
	next := a.due
	if a.open && !a.needsCall() {
		next = a.began.Add(e.Timeout)
	}
	if ends := e.standing.state.Ends; e.undecided() && ends.Before(next) {
		next = ends
	}
	r.schedule.queue.Set(&e.slot, e, next)
}

// haltLocked ends the entry's attempt, and takes it out of the schedule.
func (r *Registry) haltLocked(e *entry) {
	e.attempt.drop()
	r.schedule.queue.Remove(&e.slot)
	r.refreshes.settle(e, e.attempt.seq+1)
}

// retireLocked halts the entry for good.
func (r *Registry) retireLocked(e *entry) {
	e.retired = true
	r.haltLocked(e)
	if source := e.source(); source != nil {
		source.unsubscribe(e)
	}
}

// invoke makes a call on a worker, and reports whether the worker can go on.
func (r *Registry) invoke(c call) (returned bool) {
	usercode.Call(c.ctx, c.checker, func(err error, crash *usercode.Crash) {
		got := reading{err, grace.Failed}
		if returned = crash == nil; returned {
			got = readingOf(err)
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
	a.leave()
	if a.open {
		r.expireLocked(e, now)
	}
	if a.open && a.seq == c.seq {
		r.endAttemptLocked(e, got, now)
	}
	if crash != nil && !e.standing.stackLogged && !e.retired {
		e.standing.stackLogged = true
		r.log.Add(slog.LevelError, "health checker panicked", got.err, "check", e.Name, "stack", crash.Stack)
	}
	r.rescheduleLocked(e)
}
