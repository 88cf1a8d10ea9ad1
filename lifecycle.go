package health

import (
	"errors"
	"log/slog"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/wakeup"
)

// A phase records which steps of the life cycle have been taken.
type phase struct {
	begun, started, maintenance, draining, closed bool

	drainedAt time.Time // Drain was first called then, even if that was after Close.
	pausedAt  time.Time
	history   history // It records when the replica was taken out, and put back.
	shutdown  shutdown
}

// shutdownLimit is how long a shutdown excuses liveness, beyond the time that it has asked for.
const shutdownLimit = 5 * time.Minute

var errOverdue = errors.New("the shutdown is overdue: the process should have ended minutes ago")

// A shutdown begins with the first call of Drain or Close. It goes by real time: a
// pause may never be resumed, and a replica that is leaving has no future to protect.
type shutdown struct {
	began   time.Duration // This is in the clock's real time.
	needs   time.Duration // This is the longest timeout that DrainWithin was given.
	overdue bool
}

// overdueAt returns the first instant of real time at which the shutdown is overdue.
// It is wakeup.Never if there is no shutdown, or if that is overdue already.
func (p *phase) overdueAt() time.Duration {
	if !p.leaving() || p.shutdown.overdue {
		return wakeup.Never
	}
	return wakeup.After(p.shutdown.began+shutdownLimit+time.Nanosecond, p.shutdown.needs)
}

// noteOverdueLocked ends a shutdown's excuse, if its time is up.
func (r *Registry) noteOverdueLocked(now counted.Moment) {
	if now.Real < r.phase.overdueAt() {
		return
	}
	r.phase.shutdown.overdue = true
	r.log.Add(slog.LevelError, "health: the shutdown is overdue, so liveness fails for good", nil,
		"began_ago", (now.Real - r.phase.shutdown.began).Round(time.Second))
}

func (p *phase) leaving() bool { return p.draining || p.closed }

func (p *phase) judgesLiveness() bool { return p.started && !p.leaving() }

// takeOut records that the replica is taken out of service, or with nil, that
// that has ended.
func (p *phase) takeOut(why error, now counted.Moment) {
	t := Transition{Time: now.Wall, From: Pass, To: Pass, Err: why}
	if p.history.newest != nil {
		t.From = p.history.newest.to
	}
	if why != nil {
		t.To = Fail
		t.Reason = why.Error()
	}
	p.history.add(t)
}

// Start begins running the checks, and returns without waiting for them. It
// does nothing a second time, or after Close.
func (r *Registry) Start() {
	first := false
	r.locked(func(now counted.Moment) {
		first = !r.phase.begun && !r.phase.closed
		if first {
			r.phase.begun = true
			r.beginLocked(r.inOrderLocked(), now)
		}
	})
	if first {
		r.warnOfUnread(r.env.Load(), nil)
	}
}

// beginLocked gives new entries their first attempt. Those on Startup go first,
// so that if startup ends at once, liveness has nothing to forget.
func (r *Registry) beginLocked(entries []*entry, now counted.Moment) {
	for _, e := range entries {
		r.logInForce(e)
		if e.Probes&Startup != 0 {
			r.stepLocked(e, track.Event{Kind: track.Start}, now)
		}
	}
	r.endStartupLocked(now)
	for _, e := range entries {
		if e.Probes&Startup == 0 {
			r.stepLocked(e, track.Event{Kind: track.Start}, now)
		}
	}
}

// endStartupLocked ends startup, if nothing holds it back.
func (r *Registry) endStartupLocked(now counted.Moment) {
	if r.phase.started || !r.phase.begun || r.phase.closed || r.holding.startup > 0 {
		return
	}
	r.phase.started = true
	for _, e := range r.inOrderLocked() {
		r.stepLocked(e, track.Event{Kind: track.StartupOver}, now)
	}
}

// Pause cancels running attempts and makes no more until Resume, for a time
// when what is checked is frozen on purpose. The verdicts stay as they are, and
// paused time uses up no grace and no heartbeat's silence. The time between
// pauses adds up: a checker that has not answered in about twice its Timeout times
// out. What the application itself says, through Drain or a Gate or Heartbeat that is
// itself a check's Checker, still counts. Pause does nothing a second time.
func (r *Registry) Pause() {
	r.locked(func(now counted.Moment) {
		if now.Paused || r.phase.closed {
			return
		}
		r.phase.pausedAt = now.Wall
		r.clock.SetPaused(true)
		for _, e := range r.checks {
			r.stepLocked(e, track.Event{Kind: track.Pause}, r.clock.Now())
		}
		r.log.Add(slog.LevelInfo, "health checks paused", nil)
	})
}

// Resume ends a pause, and runs every check at once, unless [RetryAfter] holds
// it. Startup checks must pass again, and hold readiness back until they do.
// Without a pause it does nothing.
func (r *Registry) Resume() {
	r.locked(func(now counted.Moment) {
		if !now.Paused || r.phase.closed {
			return
		}
		r.clock.SetPaused(false)
		r.log.Add(slog.LevelInfo, "health checks resumed", nil, "paused_for", now.Wall.Sub(r.phase.pausedAt))
		for _, e := range r.inOrderLocked() {
			if e.life.State.InWindow() {
				r.watch.note(e) // Its window now ends later.
			}
			r.stepLocked(e, track.Event{Kind: track.Resume}, r.clock.Now())
		}
	})
}

// setMaintenanceLocked takes the replica out of service, or puts it back.
func (r *Registry) setMaintenanceLocked(on bool, variable string, now counted.Moment) {
	if on == r.phase.maintenance {
		return
	}
	msg := "health maintenance is over"
	why := error(nil)
	r.phase.maintenance = on
	if on {
		msg = "health maintenance: readiness is off for now"
		why = ErrMaintenance
	}
	if !r.phase.draining {
		r.phase.takeOut(why, now)
	}
	r.log.Add(slog.LevelInfo, msg, nil, "from", !on, "to", on, "variable", variable)
}

// Drain turns readiness off before it returns, for good. Liveness passes for the
// next five minutes, so that a replica is not restarted while it finishes its work,
// unless a [Heartbeat] has been aborted already.
//
// A process that is still there after that will never serve again, so liveness then
// fails for good. Pause, Close and further calls of Drain do not put that off.
func (r *Registry) Drain() { r.DrainWithin(0) }

// DrainWithin is [Registry.Drain] for a shutdown that may itself take as long as
// timeout: the five minutes come on top of that. Of several calls the longest timeout
// counts, from the first call on.
func (r *Registry) DrainWithin(timeout time.Duration) {
	r.locked(func(now counted.Moment) {
		r.phase.shutdown.needs = max(r.phase.shutdown.needs, timeout)
		if r.phase.drainedAt.IsZero() {
			r.hearAbortsLocked(now)
			r.phase.drainedAt = now.Wall
		}
		if !r.phase.leaving() {
			r.phase.draining = true
			r.phase.shutdown.began = now.Real
			r.phase.takeOut(ErrDraining, now)
			r.log.Add(slog.LevelInfo, "health draining: readiness is off for good", nil)
		}
	})
}

// Close turns readiness off, cancels running attempts and ends every Watch. It
// does not wait for a checker, and waits at most 250ms for the log to be
// written. It may be called more than once. If no Drain came before it, it begins
// the five minutes for which a shutdown excuses liveness.
func (r *Registry) Close() {
	r.locked(func(now counted.Moment) {
		if r.phase.closed {
			return
		}
		if !r.phase.draining {
			r.phase.shutdown.began = now.Real
		}
		r.phase.closed = true
		for _, e := range r.checks {
			r.retireLocked(e, now)
		}
		r.hearAbortsLocked(now)
	})
	r.end()
	r.log.Flush()
}

// IsDraining reports whether Drain or Close has been called. It is one atomic load.
func (r *Registry) IsDraining() bool { return r.verdict().has(isDraining) }

// IsInMaintenance reports whether HEALTH_MAINTENANCE is on; see [Registry.Override].
// It is one atomic load.
func (r *Registry) IsInMaintenance() bool { return r.verdict().has(inMaintenance) }

// IsClosed reports whether Close has been called. It is one atomic load.
func (r *Registry) IsClosed() bool { return r.verdict().has(isClosed) }
