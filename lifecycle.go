package health

import (
	"log/slog"
	"maps"
	"slices"
	"time"
)

// A phase records which steps of the life cycle have been taken.
type phase struct {
	begun, started, maintenance, draining, closed bool

	startedAt time.Time
	drainedAt time.Time // of the first call of Drain, if only after Close
}

// forgives reports whether an Abort at that time is part of a planned stop.
func (p phase) forgives(abort time.Time) bool {
	return !p.drainedAt.IsZero() && !abort.Before(p.drainedAt)
}

func (p phase) leaving() bool { return p.draining || p.closed }

func (p phase) judgesLiveness() bool { return p.started && !p.leaving() }

// Start begins running the checks, and returns without waiting for them. It
// does nothing a second time, or after Close.
func (r *Registry) Start() {
	r.locked(func(now moment) {
		if r.phase.begun || r.phase.closed {
			return
		}
		r.phase.begun = true
		r.beginLocked(r.inOrderLocked(), slices.Collect(maps.Keys(r.flags)), now)
		r.vocabularyLocked().warnOfStrays(r.env.Load().vars, &r.log)
	})
}

// beginLocked gives new entries their first attempt. Those on Startup go first,
// so that if startup ends at once, liveness has nothing to forget.
func (r *Registry) beginLocked(entries []*entry, newFlags []string, now moment) {
	env := r.env.Load()
	r.warnOfFlagsLocked(newFlags, env.vars)
	for _, e := range entries {
		e.attempt.waitingSince = now.age
		env.logInForce(&e.settings, &r.log)
		if e.Probes&Startup != 0 {
			r.runNowLocked(e, now)
		}
	}
	r.endStartupLocked(now)
	for _, e := range entries {
		if e.Probes&Startup == 0 {
			r.runNowLocked(e, now)
		}
	}
}

// endStartupLocked ends startup, if nothing holds it back. Liveness is judged
// from then on, and only on what is seen from then on: a loop that waits for
// startup has rightly been silent.
func (r *Registry) endStartupLocked(now moment) {
	if r.phase.started || !r.phase.begun || r.phase.closed || r.holding.startup > 0 {
		return
	}
	r.phase.started, r.phase.startedAt = true, now.Time
	for _, e := range r.inOrderLocked() {
		if r.judgeAfreshLocked(e, now) {
			r.runNowLocked(e, now)
		}
	}
}

// judgeAfreshLocked forgets what a Liveness check has against it, short of an
// Abort. It reports whether there was anything.
func (r *Registry) judgeAfreshLocked(e *entry, now moment) bool {
	if e.Probes&Liveness == 0 || e.standing.aborted {
		return false
	}
	r.loops.each(e, func(h *Heartbeat) { h.restart(now.Time) })
	e.attempt.early, e.attempt.spent = true, 0
	if !e.standing.state.InOutage() {
		return false
	}
	before := e.standing.summary()
	e.standing.rejudge(e.policy(), &r.clock, now)
	r.changedLocked(e, before, now)
	return true
}

// Pause cancels running attempts and makes no more until Resume, for a time
// when what is checked is frozen on purpose. The verdicts stay as they are, and
// paused time uses up no grace and no heartbeat's silence. The time between
// pauses adds up: a checker that has not answered in twice its Timeout times out.
// What the application itself says, through a Gate, Abort or Drain, still counts.
// Pause does nothing a second time.
func (r *Registry) Pause() {
	r.locked(func(now moment) {
		if r.clock.paused() || r.phase.closed {
			return
		}
		r.clock.pausedAt = now.Time
		for _, e := range r.checks {
			r.haltLocked(e, now)
		}
		r.log.Add(slog.LevelInfo, "health checks paused", nil)
	})
}

// Resume ends a pause, and runs every check at once. Startup checks must pass
// again, and hold readiness back until they do. Without a pause it does nothing.
func (r *Registry) Resume() {
	r.locked(func(now moment) {
		if !r.clock.paused() || r.phase.closed {
			return
		}
		pause := gap{r.clock.pausedAt, now.Time}
		r.clock.pausedAt = time.Time{}
		r.skipLocked(pause)
		r.log.Add(slog.LevelInfo, "health checks resumed", nil, "paused_for", now.Sub(pause.from))
		for _, e := range r.inOrderLocked() {
			before := e.standing.summary()
			if e.Probes&Startup != 0 {
				e.standing.startAgain(e.Probes, now)
			}
			if before.inWindow() {
				r.watch.note(e) // its window ends later
			}
			r.changedLocked(e, before, now)
			e.attempt.waitingSince = now.age
			r.runNowLocked(e, now)
		}
	})
}

// setMaintenanceLocked takes the replica out of service, or puts it back.
func (r *Registry) setMaintenanceLocked(on bool, variable string) {
	if on == r.phase.maintenance {
		return
	}
	msg := "health maintenance is over"
	if r.phase.maintenance = on; on {
		msg = "health maintenance: readiness is off for now"
	}
	r.log.Add(slog.LevelInfo, msg, nil, "from", !on, "to", on, "variable", variable)
}

// Drain turns readiness off before it returns, for good. Liveness passes from
// then on, so that a replica is not restarted while it finishes its work, unless
// a [Heartbeat] has been aborted already.
func (r *Registry) Drain() {
	r.locked(func(now moment) {
		if r.phase.drainedAt.IsZero() {
			r.phase.drainedAt = now.Time
		}
		if !r.phase.leaving() {
			r.phase.draining = true
			r.log.Add(slog.LevelInfo, "health draining: readiness is off for good", nil)
		}
	})
}

// Close turns readiness off, cancels running attempts and ends every Watch. It
// does not wait for a checker, and waits at most 250ms for the log to be
// written. It may be called more than once.
func (r *Registry) Close() {
	r.locked(func(now moment) {
		if r.phase.closed {
			return
		}
		r.phase.closed = true
		for _, e := range r.checks {
			r.retireLocked(e, now)
			if e.standing.aborted { // perhaps its wrapper has had no attempt since
				r.loops.each(e, func(h *Heartbeat) { r.hearAbortLocked(e, h, now) })
			}
		}
	})
	r.log.Flush()
}

// IsDraining reports whether Drain or Close has been called. It is one atomic load.
func (r *Registry) IsDraining() bool { return r.verdict().has(isDraining) }

// IsClosed reports whether Close has been called. It is one atomic load.
func (r *Registry) IsClosed() bool { return r.verdict().has(isClosed) }
