package health

import (
	"sync/atomic"
	"time"

	"github.com/health/health/internal/wakeup"
)

// A schedule wakes entries when they are due. It has one timer, and workers only
// while something is due: a worker takes one entry after another, and lends its
// goroutine to each checker in turn. Whenever work is due and every worker is
// inside a checker, another starts, so a call that blocks delays no other.
type schedule struct {
	queue wakeup.Queue[*entry]
	timer *time.Timer
	alarm time.Duration // the age at which the timer fires; zero if it is not set
	free  atomic.Int32  // workers that are not inside a checker
}

// after returns the end of a pause that begins at an age of the clock. Jitter only
// ever shortens a pause, so that the stated bounds hold.
func after(age, pause time.Duration) time.Duration {
	return max(wakeup.Jitter(age, pause), age+min(pause, minRetry))
}

// armLocked makes sure that the earliest entry will be woken.
func (r *Registry) armLocked(now moment) {
	s := &r.schedule
	switch _, first, ok := s.queue.First(); {
	case !ok:
		if s.alarm != 0 {
			s.alarm = 0
			s.timer.Stop()
		}
	case s.free.Load() > 0: // that worker will see to it
	case first <= now.age:
		s.free.Add(1)
		go r.work()
	case s.timer == nil:
		s.alarm, s.timer = first, time.AfterFunc(first-time.Since(r.clock.epoch), r.ring)
	case s.alarm == 0 || first < s.alarm:
		s.alarm = first
		s.timer.Reset(first - time.Since(r.clock.epoch))
	}
}

func (r *Registry) ring() {
	r.locked(func(moment) {
		r.schedule.alarm = 0
		r.schedule.free.Add(1)
	})
	r.work()
}

// work runs on a worker, which is counted as free already.
func (r *Registry) work() {
	for {
		var c call
		var idle bool
		r.locked(func(now moment) {
			e, due, ok := r.schedule.queue.First()
			if idle = !ok || due > now.age; !idle {
				c = r.advanceLocked(e, now)
			}
			if idle || c.entry != nil {
				r.schedule.free.Add(-1)
			}
		})
		if idle || c.entry != nil && !r.invoke(c) {
			return
		}
	}
}
