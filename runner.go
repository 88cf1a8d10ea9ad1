package health

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/wakeup"
)

// This file wakes the checks when they are due, and calls their checkers.

// A schedule has one timer, and workers only while something is due: a worker
// takes one entry after another, and lends its goroutine to each checker in turn.
// Whenever work is due and every worker is inside a checker, another starts, so a
// call that blocks delays no other.
type schedule struct {
	queue wakeup.Queue[*entry]
	timer *time.Timer
	alarm time.Duration // The timer fires at this real time, which is past if it is not set.
	free  atomic.Int32  // This many workers are not inside a checker.
}

// armLocked makes sure that the earliest entry will be woken, and the clock read.
func (r *Registry) armLocked(now counted.Moment) {
	s := &r.schedule
	_, first := s.queue.First()
	if !r.phase.closed {
		first = min(first, r.phase.overdueAt())
	}
	next := min(first, r.clock.Pulse())
	timerIsSet := s.alarm > now.Real
	switch {
	case next == wakeup.Never:
		if timerIsSet {
			s.alarm = 0
			s.timer.Stop()
		}
	case s.free.Load() > 0:
	// A free worker will take the lock again, and so come back here.
	case next <= now.Real:
		s.free.Add(1)
		go r.work(nil, outcome.Reading{})
	case s.timer == nil:
		s.alarm = next
		s.timer = time.AfterFunc(timeUntil(next, now), r.onAlarm)
	case !timerIsSet || next < s.alarm:
		s.alarm = next
		s.timer.Reset(timeUntil(next, now))
	}
}

// timeUntil returns the wait for an instant of real time, less what has passed since now was read.
func timeUntil(instant time.Duration, now counted.Moment) time.Duration {
	return instant - now.Real - time.Since(now.Wall)
}

// onAlarm makes a worker of the timer's goroutine.
func (r *Registry) onAlarm() {
	r.schedule.free.Add(1)
	r.work(nil, outcome.Reading{})

}

// work runs on a worker, which is counted as free already. It begins by handing
// in what the call c has got, unless c is nil.
func (r *Registry) work(c *call, got outcome.Reading) {
	for moreIsDue := true; moreIsDue; {
		r.locked(func(now counted.Moment) {
			if c != nil {
				r.finishLocked(c, &got, now)
			}
			c, moreIsDue = r.nextCallLocked(now)
			if c != nil || !moreIsDue {
				r.schedule.free.Add(-1)
			}
		})
		if c != nil && !c.run(&got) {
			return
		}
	}
}

// nextCallLocked wakes entries until one has a call to make. It leaves off after a
// few, so that nobody waits long for the lock; moreIsDue is false if none is due.
func (r *Registry) nextCallLocked(now counted.Moment) (c *call, moreIsDue bool) {
	for i := 0; i < 32 && c == nil; i++ {
		switch e, due := r.schedule.queue.First(); {
		case due > now.Real:
			return nil, false
		case e.source() != nil:
			r.readSourceLocked(e, now)
		default:
			c = r.stepLocked(e, track.Event{Kind: track.Wake}, now)
		}
	}
	return c, true
}

// finishLocked hands in a call's result.
func (r *Registry) finishLocked(c *call, got *outcome.Reading, now counted.Moment) {
	e := c.entry
	if e.life.Awaits(c.seq) {
		// Forget the heartbeats that the checker has done without, or whose end it takes no harm from.
		maps.DeleteFunc(e.readExtras().loops, func(_ *Heartbeat, read heartbeatRead) bool {
			abortIsHarmless := read.sawAbort && !got.Outcome.Fails()
			return read.seq < c.seq || abortIsHarmless
		})
	}
	if got.Outcome.Fails() && r.abortLocked(e) != nil {
		got.Outcome = outcome.Ended
	}
	r.stepLocked(e, track.Event{Kind: track.Returned, Seq: c.seq, Reading: got}, now)
}
