package health

import (
	"context"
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
	alarm time.Duration // the real time at which the timer fires; past if it is not set
	free  atomic.Int32  // workers that are not inside a checker
}

// armLocked makes sure that the earliest entry will be woken, and the clock read.
func (r *Registry) armLocked(now counted.Moment) {
	s := &r.schedule
	_, first := s.queue.First()
	if !r.phase.closed {
		first = min(first, r.phase.overdueAt())
	}
	switch next, set := min(first, r.clock.Pulse()), s.alarm > now.Real; {
	case next == wakeup.Never:
		if set {
			s.alarm = 0
			s.timer.Stop()
		}
	case s.free.Load() > 0: // that worker will see to it
	case next <= now.Real:
		s.free.Add(1)
		go r.work(nil, outcome.Reading{})
	case s.timer == nil:
		s.alarm, s.timer = next, time.AfterFunc(next-now.Real-time.Since(now.Wall), func() { s.free.Add(1); r.work(nil, outcome.Reading{}) })
	case !set || next < s.alarm:
		s.alarm = next
		s.timer.Reset(next - now.Real - time.Since(now.Wall))
	}
}

// work runs on a worker, which is counted as free already. It begins by handing
// in what the call c has got, unless c is nil.
func (r *Registry) work(c *call, got outcome.Reading) {
	for busy := true; busy; {
		r.locked(func(now counted.Moment) {
			if c != nil {
				r.finishLocked(c, &got, now)
			}
			if c, busy = r.nextCallLocked(now); c != nil || !busy {
				r.schedule.free.Add(-1)
			}
		})
		if c != nil && !c.run(&got) {
			return
		}
	}
}

// nextCallLocked wakes entries until one has a call to make. It leaves off after a
// few, so that nobody waits long for the lock; busy is false if none is due.
func (r *Registry) nextCallLocked(now counted.Moment) (c *call, busy bool) {
	for i := 0; i < 32 && c == nil; i++ {
		switch e, due := r.schedule.queue.First(); {
		case due > now.Real:
			return nil, false
		case e.source != nil:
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
		maps.DeleteFunc(e.loops, func(_ *Heartbeat, l look) bool { return l.seq < c.seq || l.sawAbort && !got.Outcome.Fails() })
	}
	if got.Outcome.Fails() && r.abortLocked(e) != nil {
		got.Outcome = outcome.Ended
	}
	r.stepLocked(e, track.Event{Kind: track.Returned, Seq: c.seq, Reading: got}, now)
}

// Refresh gives every running check a fresh attempt, after the one under way if
// there is one, and returns when the verdicts show the results. A failing check
// is no error: it returns only [ErrNotStarted], [ErrClosed] or the context's
// error. In a pause no check is running, so it returns nil at once.
func (r *Registry) Refresh(ctx context.Context) error { return r.refresh(ctx, r.inOrderLocked) }

// Recheck is [Registry.Refresh] for the named checks alone. It skips a name that it does not know.
func (r *Registry) Recheck(ctx context.Context, names ...string) error {
	return r.refresh(ctx, func() (entries []*entry) {
		for _, name := range names {
			if e := r.checks[name]; e != nil {
				entries = append(entries, e)
			}
		}
		return entries
	})
}

func (r *Registry) refresh(ctx context.Context, whichLocked func() []*entry) error {
	err := ctx.Err()
	var entries []*entry
	var seqs []uint64 // the attempts whose results are too old
	r.locked(func(now counted.Moment) {
		if !r.phase.begun {
			err = ErrNotStarted
		} else if err == nil && !now.Paused {
			entries = whichLocked()
		}
		for _, e := range entries {
			seqs = append(seqs, e.life.Seq)
			r.stepLocked(e, track.Event{Kind: track.Hurry}, now)
		}
	})
	if err == nil {
		err = r.await(ctx, &r.progress, func(now counted.Moment) bool {
			for len(entries) > 0 && (entries[0].life.Judged > seqs[0] || !entries[0].life.Running(now)) {
				entries, seqs = entries[1:], seqs[1:]
			}
			return len(entries) == 0
		})
	}
	if r.IsClosed() {
		return ErrClosed
	}
	return err
}
