package health

import (
	"log/slog"
	"time"
)

// A clock tells counted time, which stands still in a pause and while the
// process does not run. Only counted time is evidence: timeouts, grace windows
// and heartbeats go by it.
type clock struct {
	lost     time.Duration // by which it is behind, without a present pause
	pausedAt time.Time     // zero unless paused
	lastSeen time.Time     // when the process was last known to run
	lastGap  gap
}

// A gap is a stretch of time that does not count.
type gap struct{ from, to time.Time }

func (c *clock) paused() bool { return !c.pausedAt.IsZero() }

// behind returns how much time has not counted, up to now.
func (c *clock) behind(now time.Time) time.Duration {
	if c.paused() {
		return c.lost + now.Sub(c.pausedAt)
	}
	return c.lost
}

// counted returns now in counted time.
func (c *clock) counted(now time.Time) time.Time { return now.Add(-c.behind(now)) }

// real returns when a counted time will come, if the clock runs from now on.
func (c *clock) real(counted, now time.Time) time.Time { return counted.Add(c.behind(now)) }

// skipLocked takes a gap that has just ended out of counted time.
func (r *Registry) skipLocked(g gap) {
	r.clock.lost += g.to.Sub(g.from)
	r.clock.lastGap = g
	for e := range r.loops {
		r.loops.each(e, func(h *Heartbeat) { h.excuse(g) })
	}
}

// A process is not told when it is stopped, throttled or moved. It can only see
// that it woke late. So while a limit is running out, its entry is woken at
// every twentieth of the limit, and whatever a wake-up is late by is a gap. The
// time up to the wake-up counts, even if the process lost some of it: so time
// moves on in a process that hardly runs, and a stuck loop fails there too.
const (
	pulsesPerLimit = 20
	minPulse       = 10 * time.Millisecond
	minFreeze      = 50 * time.Millisecond // less is ordinary scheduling
	loggedFreeze   = time.Second
)

// pulse returns the next of those wake-ups.
func (s *schedule) pulse(now time.Time, limit time.Duration) time.Time {
	step := max(limit/pulsesPerLimit, minPulse)
	return s.queue.Align(now.Add(step), step)
}

// noticeFreezeLocked runs before anything else that is done under the lock.
func (r *Registry) noticeFreezeLocked(now time.Time) {
	from := r.clock.lastSeen
	r.clock.lastSeen = now
	if now.Sub(from) < minFreeze {
		return
	}
	_, due, ok := r.schedule.queue.First()
	if due.After(from) {
		from = due
	}
	frozen := now.Sub(from)
	if !ok || frozen < minFreeze {
		return
	}
	r.skipLocked(gap{from, now})
	if frozen >= loggedFreeze {
		r.log.Add(slog.LevelInfo, "health: the process did not run, and that time counts against no check", nil, "frozen_for", frozen.Round(time.Millisecond))
	}
}
