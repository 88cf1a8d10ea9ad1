package health

import (
	"log/slog"
	"time"

	"github.com/health/health/internal/wakeup"
)

// A clock tells counted time, which stands still in a pause and while the
// process does not run. Only counted time is evidence: timeouts, grace windows
// and heartbeats go by it.
type clock struct {
	epoch    time.Time
	lost     time.Duration // by which it is behind, without a present pause
	pausedAt time.Time     // zero unless paused
	lastSeen time.Duration // the age at which the process was last known to run
	lastGap  gap
}

// A moment is a reading of the clock, taken with the lock.
type moment struct {
	time.Time
	age time.Duration // since the epoch: the schedule's arithmetic is cheaper in these
}

// A gap is a stretch of time that does not count.
type gap struct{ from, to time.Time }

func (c *clock) now() moment {
	now := time.Now()
	return moment{now, now.Sub(c.epoch)}
}

func (c *clock) paused() bool { return !c.pausedAt.IsZero() }

// behind returns how much time has not counted, up to now.
func (c *clock) behind(now moment) time.Duration {
	if c.paused() {
		return c.lost + now.Sub(c.pausedAt)
	}
	return c.lost
}

// counted returns now in counted time.
func (c *clock) counted(now moment) time.Time { return now.Add(-c.behind(now)) }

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
func pulse(now moment, limit time.Duration) time.Duration {
	return wakeup.Next(now.age, max(limit/pulsesPerLimit, minPulse))
}

// noticeFreezeLocked runs before anything else that is done under the lock.
func (r *Registry) noticeFreezeLocked(now moment) {
	_, due, ok := r.schedule.queue.First()
	frozen := now.age - max(due, r.clock.lastSeen)
	r.clock.lastSeen = now.age
	if !ok || frozen < minFreeze {
		return
	}
	r.skipLocked(gap{now.Add(-frozen), now.Time})
	if frozen >= loggedFreeze {
		r.log.Add(slog.LevelInfo, "health: the process did not run, and that time counts against no check", nil, "frozen_for", frozen.Round(time.Millisecond))
	}
}
