package health

import (
	"log/slog"
	"time"
)

// A phase records which steps of the life cycle have been taken.
type phase struct{ begun, draining, closed bool }

func (p phase) leaving() bool { return p.draining || p.closed }

// Start begins running the checks, and returns without waiting for them. It
// does nothing a second time, or after Close.
func (r *Registry) Start() {
	var entries []*entry
	first := false
	r.locked(func(now time.Time) {
		if first = !r.phase.begun && !r.phase.closed; first {
			r.phase.begun = true
			entries = r.inOrderLocked()
			r.beginLocked(entries, now)
		}
	})
	if first {
		r.env.warnOfStrays(entries, &r.log)
	}
}

// beginLocked gives new entries their first attempt.
func (r *Registry) beginLocked(entries []*entry, now time.Time) {
	for _, e := range entries {
		e.attempt.waitingSince = now
		r.env.logInForce(&e.settings, &r.log)
	}
	r.runNowLocked(entries, now)
}

// Pause cancels running attempts and makes no more until Resume, for a time
// when what is checked is frozen on purpose. The verdicts stay as they are, and
// paused time uses up no grace and no heartbeat's silence. What the application
// itself says, through a Gate, Abort or Drain, still counts. Pause does nothing a
// second time.
func (r *Registry) Pause() {
	r.locked(func(now time.Time) {
		if r.clock.paused() || r.phase.closed {
			return
		}
		r.clock.pausedAt = now
		for _, e := range r.checks {
			r.haltLocked(e)
		}
		r.log.Add(slog.LevelInfo, "health checks paused", nil)
	})
}

// Resume ends a pause, and runs every check at once. Startup checks must pass
// again, and hold readiness back until they do. Without a pause it does nothing.
func (r *Registry) Resume() {
	r.locked(func(now time.Time) {
		if !r.clock.paused() || r.phase.closed {
			return
		}
		pause := span{from: r.clock.pausedAt, to: now}
		r.clock.pausedAt = time.Time{}
		r.log.Add(slog.LevelInfo, "health checks resumed", nil, "paused_for", now.Sub(pause.from))
		for _, e := range r.inOrderLocked() {
			before := e.standing.summary()
			e.standing.resume(e.Probes, pause)
			e.attempt.resume(pause, e.standing.attempts)
			r.changedLocked(e, before)
		}
		r.runNowLocked(r.inOrderLocked(), now)
	})
}

// Drain turns readiness off before it returns, for good. Liveness passes from
// then on, so that a replica is not restarted while it finishes its work.
func (r *Registry) Drain() {
	r.locked(func(time.Time) {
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
	r.locked(func(time.Time) {
		if !r.phase.closed {
			r.phase.closed = true
			for _, e := range r.checks {
				r.retireLocked(e)
			}
		}
	})
	r.log.Flush()
}

// IsDraining reports whether Drain or Close has been called. It is one atomic load.
func (r *Registry) IsDraining() bool { return r.verdict().has(isDraining) }

// IsClosed reports whether Close has been called. It is one atomic load.
func (r *Registry) IsClosed() bool { return r.verdict().has(isClosed) }
