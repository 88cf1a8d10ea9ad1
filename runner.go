package health

import (
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/usercode"
	"github.com/health/health/internal/wakeup"
)

// This file makes attempts. Whenever an entry is woken, advanceLocked looks at
// the clock and does what is due, so waking late, early or twice does no harm.

// runNowLocked makes an attempt due, unless one is under way.
func (r *Registry) runNowLocked(e *entry, now moment) {
	if e.source() != nil {
		r.readSourceLocked(e, now)
	} else if !e.attempt.open {
		e.attempt.due = now.age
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
func (r *Registry) advanceLocked(e *entry, now moment) (c call) {
	r.expireLocked(e, now)
	r.lookAtCauseLocked(e, now)
	a := &e.attempt
	if !a.open && now.age >= a.due {
		if e.source() != nil {
			r.readSourceLocked(e, now)
			return c
		}
		r.beginAttemptLocked(e, now)
	}
	if a.needsCall(e.MaxCalls) {
		c = a.enter(e, now)
	}
	r.rescheduleLocked(e, now)
	return c
}

func (r *Registry) beginAttemptLocked(e *entry, now moment) {
	e.endTrace(nil, now)
	e.attempt.begin(e.Timeout, &r.clock, now)
	e.attempt.afterAbort = e.standing.aborted
	e.attempt.trace = r.tracer.begin(e.Name, now, len(r.checks))
}

// graceLeft returns the counted time to the end of the window, and whether one is
// open and the attempt that will decide it has yet to begin.
func (e *entry) graceLeft(c *clock, now moment) (left time.Duration, undecided bool) {
	if !e.standing.state.InWindow() {
		return 0, false
	}
	left = e.standing.state.Ends.Sub(c.counted(now))
	return left, left > -e.attempt.elapsed(c, now)
}

// expireLocked deals with the end of the grace window and with the timeout.
func (r *Registry) expireLocked(e *entry, now moment) {
	a := &e.attempt
	switch left, undecided := e.graceLeft(&r.clock, now); {
	case undecided && left <= 0:
		a.drop(now)
	case a.open && a.left(&r.clock, now) <= 0:
		r.endAttemptLocked(e, reading{a.timeOut(now), grace.Failed}, now)
	}
}

func (r *Registry) endAttemptLocked(e *entry, got reading, now moment) {
	a, before := &e.attempt, e.standing.summary()
	a.open, a.spent, a.freezes = false, 0, 0
	if a.early && !got.outcome.OK() {
		a.due = now.age
		return
	}
	e.standing.record(got, e.policy(), a, &r.clock, now)
	e.endTrace(&got, now)
	r.changedLocked(e, before, now)
	a.due = after(now.age, e.pause(e.standing.summary(), now.age-a.waitingSince))
	if a.settle(a.seq) {
		a.due = now.age
	}
}

// rescheduleLocked sets when the entry is next woken.
func (r *Registry) rescheduleLocked(e *entry, now moment) {
	if !r.runningLocked(e) {
		r.haltLocked(e, now)
		return
	}
	a := &e.attempt
	next := a.due
	if a.open && !a.needsCall(e.MaxCalls) {
		next = min(wakeup.After(now.age, a.left(&r.clock, now)), pulse(now, a.timeout))
	}
	if left, undecided := e.graceLeft(&r.clock, now); undecided {
		next = min(next, wakeup.After(now.age, left), pulse(now, e.Grace))
	}
	if e.silenceLimit > 0 {
		next = min(next, pulse(now, e.silenceLimit))
	}
	if e.standing.err != nil {
		next = min(next, e.journal.nextLook)
	}
	r.schedule.queue.Set(&e.slot, e, next)
}

// haltLocked ends the entry's attempt, and takes it out of the schedule.
func (r *Registry) haltLocked(e *entry, now moment) {
	e.attempt.interrupt(&r.clock, now)
	e.endTrace(nil, now)
	r.schedule.queue.Remove(&e.slot)
	e.attempt.settle(e.attempt.seq + 1)
}

// retireLocked halts the entry for good.
func (r *Registry) retireLocked(e *entry, now moment) {
	e.retired = true
	r.haltLocked(e, now)
	if gate, ok := e.source().(*Gate); ok {
		gate.unsubscribe(&e.link)
	}
}

// invoke makes a call on a worker, and reports whether the worker can go on.
func (r *Registry) invoke(c call) (returned bool) {
	if c.trace != nil {
		c = r.awaitHook(c)
	}
	usercode.Call(c.ctx, c.checker, func(err error, crash *usercode.Crash) {
		got := reading{err, grace.Failed}
		if returned = crash == nil; returned {
			got.outcome = outcomeOf(err)
			if got.outcome == grace.Degraded && usercode.Late(c.ctx) != nil {
				got = reading{usercode.ErrLate, grace.Failed}
			}
			r.schedule.free.Add(1)
		}
		r.locked(func(now moment) { r.finishLocked(c, got, crash, now) })
	})
	return returned
}

// finishLocked records a call's result unless its attempt is over. An attempt
// that was waiting for the call is still due, and goes ahead next.
func (r *Registry) finishLocked(c call, got reading, crash *usercode.Crash, now moment) {
	e, a := c.entry, &c.entry.attempt
	a.leave(c)
	if a.open {
		r.expireLocked(e, now)
	}
	switch {
	case !a.open || a.seq != c.seq:
	case !got.outcome.OK() && a.behind != r.clock.behind(now):
		// The process was frozen meanwhile, and the checker's own deadlines ran on.
		a.spoil(&r.clock, now)
	default:
		r.endAttemptLocked(e, got, now)
	}
	if crash != nil {
		r.logCrashLocked(e, got.err, crash.Stack)
	}
	r.rescheduleLocked(e, now)
}
