package health

import (
	"container/heap"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// A schedule wakes entries when they are due. It has one timer, and workers only
// while something is due: a worker takes one entry after another, and lends its
// goroutine to each checker in turn. Whenever work is due and every worker is
// inside a checker, another starts, so a call that blocks delays no other.
//
// The registry's lock guards it.
type schedule struct {
	epoch time.Time
	queue wakeQueue
	timer *time.Timer
	armed bool
	alarm time.Duration // when the timer fires, since epoch
	free  atomic.Int32  // workers that are not inside a checker
}

// wakeAt replaces the entry's place in the schedule.
func (s *schedule) wakeAt(e *entry, t time.Time) {
	if e.place == 0 {
		s.queue = append(s.queue, wake{entry: e})
		e.place = len(s.queue)
	}
	s.queue[e.place-1].at = t.Sub(s.epoch)
	heap.Fix(&s.queue, e.place-1)
}

func (s *schedule) remove(e *entry) {
	if e.place != 0 {
		heap.Remove(&s.queue, e.place-1)
	}
}

// due returns an entry that is due, or nil.
func (s *schedule) due(now time.Time) *entry {
	if len(s.queue) == 0 || s.queue[0].at > now.Sub(s.epoch) {
		return nil
	}
	return s.queue[0].entry
}

// after returns the end of a pause, with jitter. Jitter only ever shortens a
// pause, so that the stated bounds hold. It lands on a coarse grid: checks with
// the same interval then share a wake-up, which costs more than an attempt.
func (s *schedule) after(now time.Time, pause time.Duration) time.Time {
	grid := pause/80 + 1
	shorter := pause - rand.N(max(pause/10-grid, 0)+1)
	shorter -= (now.Sub(s.epoch)%grid + shorter%grid) % grid
	return now.Add(max(shorter, min(pause, minRetry)))
}

// tend makes sure that the earliest entry will be woken. It is called before the
// lock is released.
func (r *Registry) tend() {
	s := &r.schedule
	switch {
	case len(s.queue) == 0:
		if s.armed {
			s.armed = false
			s.timer.Stop()
		}
	case s.free.Load() > 0: // that worker will see to it
	case s.due(time.Now()) != nil:
		s.free.Add(1)
		go r.work()
	case !s.armed || s.queue[0].at < s.alarm:
		s.armed, s.alarm = true, s.queue[0].at
		if wait := s.alarm - time.Since(s.epoch); s.timer == nil {
			s.timer = time.AfterFunc(wait, r.ring)
		} else {
			s.timer.Reset(wait)
		}
	}
}

func (r *Registry) ring() {
	r.mu.Lock()
	r.schedule.armed = false
	r.schedule.free.Add(1)
	r.mu.Unlock()
	r.work()
}

// work runs on a worker, which is counted as free already.
func (r *Registry) work() {
	for {
		r.mu.Lock()
		now := time.Now()
		e := r.schedule.due(now)
		var c call
		if e != nil {
			c = e.advance(now)
		}
		if e == nil || c.ctx != nil {
			r.schedule.free.Add(-1)
		}
		r.unlock()
		if e == nil || c.ctx != nil && !e.invoke(c) {
			return
		}
	}
}

type wake struct {
	at    time.Duration // since the schedule's epoch
	entry *entry
}

// A wakeQueue is a heap.Interface. Each entry knows its place, counted from 1.
type wakeQueue []wake

func (q wakeQueue) Len() int           { return len(q) }
func (q wakeQueue) Less(i, j int) bool { return q[i].at < q[j].at }
func (q *wakeQueue) Push(w any)        { *q = append(*q, w.(wake)) }

func (q wakeQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].entry.place, q[j].entry.place = i+1, j+1
}

func (q *wakeQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last].entry
	e.place, (*q)[last], *q = 0, wake{}, (*q)[:last]
	return e
}
