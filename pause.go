package health

import (
	"context"
	"log/slog"
	"time"

	"github.com/health/health/internal/grace"
)

// Pause cancels running attempts and makes no more until Resume, for a time
// when what is checked is frozen on purpose. The verdicts stay as they are, and
// paused time uses up no grace and no heartbeat's silence. What the application
// itself says, through a Gate, Abort or Drain, still counts. Pause does nothing a
// second time.
func (r *Registry) Pause() {
	r.mu.Lock()
	defer r.unlock()
	if r.paused() || r.phase.closed {
		return
	}
	r.pausedAt = time.Now()
	for _, e := range r.checks {
		e.halt()
	}
	r.log.note(slog.LevelInfo, "health checks paused", nil)
}

// Resume ends a pause, and runs every check at once. Startup checks must pass
// again, and hold readiness back until they do. Without a pause it does nothing.
func (r *Registry) Resume() {
	r.mu.Lock()
	defer r.unlock()
	if !r.paused() || r.phase.closed {
		return
	}
	now := time.Now()
	pause := span{from: r.pausedAt, to: now}
	r.pausedAt = time.Time{}
	r.log.note(slog.LevelInfo, "health checks resumed", nil, "paused_for", now.Sub(pause.from))
	for _, e := range r.inOrder() {
		e.resume(pause)
	}
	runNow(r.inOrder(), now)
}

func (e *entry) resume(pause span) {
	before := e.state
	e.state = before.Delay(pause.to.Sub(pause.from))
	e.waitingSince = pause.to
	unseen := pause
	if last, ok := e.base.Value(lastPauseKey{}).(span); ok && e.attempts == last.attempts {
		unseen.from = last.from // the checker may not have heard of that one yet
	}
	unseen.attempts = e.attempts
	e.base = context.WithValue(context.Background(), lastPauseKey{}, unseen)
	if e.Probes == Startup && !e.awaited {
		e.state, e.err, e.since = grace.State{}, nil, pause.to // its one result is void
	}
	if e.Probes&Startup != 0 {
		e.awaited = true
		e.reg.recount(e)
	}
	if e.state != before {
		e.reg.announce(e, false)
	}
	if e.state.Status != before.Status {
		e.reg.log.statusChanged(e, e.reg.passing())
	}
}

func (r *Registry) paused() bool { return !r.pausedAt.IsZero() }

// graceClock returns now as grace windows count it: they stand still in a pause.
func (r *Registry) graceClock(now time.Time) time.Time {
	if r.paused() {
		return r.pausedAt
	}
	return now
}

// A span is a pause.
type span struct {
	from, to time.Time
	attempts uint64 // that the check had ended by then
}

// The last pause travels in each attempt's context, so that it reaches a
// Heartbeat even through a checker that wraps it.
type lastPauseKey struct{}
