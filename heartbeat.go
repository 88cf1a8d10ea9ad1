package health

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
	"github.com/health/health/internal/wakeup"
)

// A Heartbeat is a [Checker] for a loop that must make progress; put it on
// Liveness. It fails when the loop has been silent, or one unit of work has run,
// for longer than its limit. It is safe for concurrent use.
//
// Beat from the loop that does the work, also when it is idle. A goroutine that
// only beats proves nothing.
//
// Make it the check's Checker itself if you can. A checker that wraps it must pass
// its context on, and has the last word, on an Abort too: at its next attempt,
// or else at Drain or Close.
type Heartbeat struct {
	// It holds only facts, in real time. Each check that reads it works out how much
	// of that time counts.
	maxSilence time.Duration
	epoch      time.Time
	last       atomic.Int64 // It is the time from epoch to the last Beat, or noBeatYet or onStandby.
	aborted    atomic.Pointer[ending]
	subscribers

	workMu sync.Mutex
	work   list.List // It holds a workUnit for each that has not ended, oldest first.
}

// An ending is a call of Abort.
type ending struct {
	err error
	at  time.Time
}

// A workUnit is one call of Track.
type workUnit struct {
	name  string
	began time.Time
}

const (
	noBeatYet = math.MinInt64 + iota
	onStandby
)

// NewHeartbeat returns a heartbeat with a limit of at least a millisecond.
// Silence counts from the last Beat, or if there was none, from the first attempt;
// on Liveness, from the end of startup at the earliest. A pause does not count,
// nor does time in which the process did not run.
func NewHeartbeat(maxSilence time.Duration) *Heartbeat {
	h := &Heartbeat{maxSilence: maxSilence, epoch: time.Now()}
	h.last.Store(noBeatYet)
	return h
}

// Beat records progress. It takes no lock and allocates nothing.
func (h *Heartbeat) Beat() { h.last.Store(int64(time.Since(h.epoch))) }

// Standby says that no Beat is due until the next one: this replica is not the
// leader, or only Track is used.
func (h *Heartbeat) Standby() { h.last.Store(onStandby) }

// Track begins one unit of work, which must call done within the limit. It
// finds one stuck worker among busy ones, whose beats would hide it.
func (h *Heartbeat) Track() (done func()) { return h.TrackNamed("") }

// TrackNamed is like Track, and the error names the work if it gets stuck.
func (h *Heartbeat) TrackNamed(name string) (done func()) {
	h.workMu.Lock()
	defer h.workMu.Unlock()
	place := h.work.PushBack(workUnit{name, time.Now()})
	return func() {
		h.workMu.Lock()
		defer h.workMu.Unlock()
		h.work.Remove(place) // does nothing a second time
	}
}

// Abort says that the loop has ended for good: the check fails, past any grace,
// and no Beat revives it. When the Heartbeat is itself a check's Checker, the
// verdicts have changed when Abort returns. The first reason stays; it may be nil.
//
// On Liveness, the process is then not live for good: during startup, and after
// Close, too. Only an Abort that comes after Drain is forgiven, for as long as
// the shutdown is.
func (h *Heartbeat) Abort(err error) {
	cause := errAborted
	if err != nil {
		cause = fmt.Errorf("%w: %w", errAborted, outcome.Of(err).Err)
	}
	end := &ending{err: NoGrace(WithReason(cause, errAborted.Error())), at: time.Now()}
	isFirst := h.aborted.CompareAndSwap(nil, end)
	if isFirst {
		h.notify()
	}
}

var errAborted = errors.New("the loop has ended")

// Validate reports a limit that is under a millisecond.
func (h *Heartbeat) Validate() error {
	if h.maxSilence <= 0 {
		return fmt.Errorf("NewHeartbeat needs a maxSilence above zero, not %v", h.maxSilence)
	}
	return validate.Duration("NewHeartbeat's maxSilence", h.maxSilence)
}

// Check reports whether the loop is making progress.
func (h *Heartbeat) Check(ctx context.Context) (err error) {
	if err := h.Validate(); err != nil {
		return err
	}
	c := callOf(ctx)
	if c == nil {
		return h.judge(time.Now(), time.Since).Err
	}
	e := c.entry
	e.reg.locked(func(counted.Moment) {
		x := e.editExtras()
		if x.loops == nil {
			x.loops = map[*Heartbeat]heartbeatRead{}
		}
		got := h.read(e)
		x.loops[h] = heartbeatRead{seq: max(x.loops[h].seq, c.seq), sawAbort: got.Outcome == outcome.Fatal}
		err = got.Err
	})
	return err
}

// A heartbeatRead records the last time that a checker read a heartbeat that it wraps.
type heartbeatRead struct {
	seq      uint64 // This is the number of the attempt.
	sawAbort bool
}

// read judges the heartbeat as a check sees it, under the lock of its registry.
func (h *Heartbeat) read(e *entry) *outcome.Reading {
	clock := &e.reg.clock
	now := clock.Now()
	countedSince := func(t time.Time) time.Duration { return e.life.Since(clock.At(t), now) }
	return h.judge(now.Wall, countedSince)
}

// judge says whether the loop makes progress. since tells it how much of the time since an instant counts.
func (h *Heartbeat) judge(now time.Time, since func(time.Time) time.Duration) *outcome.Reading {
	if aborted := h.aborted.Load(); aborted != nil {
		return aborted.reading(outcome.Fatal)
	}
	var silence, age time.Duration
	h.last.CompareAndSwap(noBeatYet, int64(now.Sub(h.epoch))) // The first reading stands in for a Beat.
	if last := h.last.Load(); last != onStandby {
		silence = since(h.epoch.Add(time.Duration(last)))
	}
	var oldest workUnit
	h.workMu.Lock()
	if front := h.work.Front(); front != nil {
		oldest = front.Value.(workUnit)
		age = since(oldest.began)
	}
	h.workMu.Unlock()
	switch {
	case age > h.maxSilence && oldest.name != "":
		return h.overdue("work is stuck", "the work on "+safetext.Quote(oldest.name)+" has not ended", age)
	case silence > h.maxSilence && oldest.name != "":
		return h.overdue("no beat", "at work on "+safetext.Quote(oldest.name)+", and no beat", silence)
	case silence > h.maxSilence:
		return h.overdue("no beat", "no beat", silence)
	case age > h.maxSilence:
		return h.overdue("work is stuck", "a unit of work has not ended", age)
	}
	return &passed
}

func (h *Heartbeat) overdue(reason, what string, age time.Duration) *outcome.Reading {
	err := fmt.Errorf("%s for %v; the limit is %v", what, age.Round(time.Millisecond), h.maxSilence)
	got := outcome.Of(WithReason(err, reason))
	return &got
}

// reading does not unwrap the error, which is user code.
func (a *ending) reading(o outcome.Outcome) *outcome.Reading {
	return &outcome.Reading{Err: a.err, Outcome: o, Reason: errAborted.Error()}
}

// heartbeats yields those that the entry reads: its checker itself, or those that
// its latest calls have.
func (e *entry) heartbeats(yield func(*Heartbeat) bool) {
	if h, direct := e.source().(*Heartbeat); direct {
		yield(h)
	} else if loops := e.readExtras().loops; len(loops) > 0 {
		maps.Keys(loops)(yield)
	}
}

func (e *entry) shortestSilence() time.Duration {
	limit := wakeup.Never
	for h := range e.heartbeats {
		limit = min(limit, h.maxSilence)
	}
	return limit
}

// abortLocked returns the Abort that ends the process, if the entry reads one: it
// is on Liveness, and that Abort is no part of a planned stop.
func (r *Registry) abortLocked(e *entry) *outcome.Reading {
	for h := range e.heartbeats {
		abort := h.aborted.Load()
		if abort == nil || e.Probes&Liveness == 0 {
			continue
		}
		if r.phase.drainedAt.IsZero() || abort.at.Before(r.phase.drainedAt) {
			return abort.reading(outcome.Ended)
		}
	}
	return nil
}

// hearAbortLocked acts on that Abort without an attempt. A checker that wraps a
// heartbeat usually has its say first, but not once the registry is leaving.
func (r *Registry) hearAbortLocked(e *entry, now counted.Moment) {
	if ended := r.abortLocked(e); ended != nil && e.life.State != track.Dead {
		r.stepLocked(e, track.Event{Kind: track.Told, Reading: ended}, now)
	}
}

func (r *Registry) hearAbortsLocked(now counted.Moment) {
	for _, e := range r.checks {
		r.hearAbortLocked(e, now)
	}
}
